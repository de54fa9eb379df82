"""The XWorkmate methods. Every quirk of the app lives here and nowhere below."""
