from twisted.application.service import ServiceMaker

xwbridge = ServiceMaker("xwbridge", "xwbridge.tap", "Coding agents and tools behind one address.", "xwbridge")
