"""A turn as a person reads it. The answer goes to standard output, and the rest to standard error."""

import sys
from collections.abc import Callable

from xwbridge.cli.bridge import Fields
from xwbridge.cli.terminal import clean, columns, exact, note, one_line, say, say_json

_PLAN_MARKS = {"completed": "✓", "in_progress": "→"}
_DIFF_COLOURS = {"+": "green", "-": "red"}
_SHOWN_DIFF_LINES = 40


class View:
    def __init__(self, *, verbose: bool, heading: Callable[[str], str | None]) -> None:
        """`heading` gives the line above a turn, by its id."""
        self._verbose, self._heading = verbose, heading
        self._turn = self._step = ""
        self._streamed: list[str] = []
        self._titles: dict[str, str] = {}
        self._shown: dict[tuple[str, str], int] = {}
        #: Whether the last line on each stream lacks its end, by `err`.
        self._unfinished = {False: False, True: False}

    def update(self, update: Fields) -> None:
        if update.get("event") == "queued":  # It may come amid the text of the turn that runs.
            if not self._turn:
                self.remark("Waiting for the session's earlier turn to end")
            return
        if update["turnId"] != self._turn:
            self.finish()
            self._turn, self._streamed = update["turnId"], []
            if heading := self._heading(self._turn):
                self._activity(heading)
        if (step := update.get("step", "")) and step != self._step:
            self._step = step
            self.remark(f"{step} ({update.get('provider')}):", bold=True)
        match update["type"]:
            case "delta":
                self._streamed.append(update["delta"])
                self._write(update["delta"], err=False)
            case "reasoning" if self._verbose:
                self._write(update["text"], err=True)
            case "tool_call":
                self._tool_call(update)
            case "plan":
                for entry in update["entries"]:
                    self._activity(f"{_PLAN_MARKS.get(entry.get('status'), '○')} {entry['content']}")

    def result(self, result: Fields) -> None:
        notices = result.get("notices", ())
        answer = result.get("output", "")
        for notice in reversed(notices):  # They are quoted at its end for the app.
            answer = answer.removesuffix(f"> {notice}").removesuffix("\n\n")
        streamed = "".join(self._streamed)
        if answer.startswith(streamed):
            self._write(answer[len(streamed) :], err=False)
        elif answer.strip() not in streamed:
            self._end_line(err=False)
            self._write(answer, err=False)
        self.finish()
        for notice in notices if result.get("success") else ():  # A failure's `error` repeats them.
            self.remark(notice, fg="yellow")

    def question(self, approval: Fields) -> None:
        """All of it, however long: the person approves all of it."""
        self.remark(f"The agent asks for approval: {exact(one_line(approval.get('title', '')))}", fg="yellow")
        self._quote(exact("\n".join(filter(None, [approval.get("command"), *approval.get("paths", ())]))))
        self._quote(exact(approval.get("diff", "")), _DIFF_COLOURS)

    def remark(self, text: str, **style: object) -> None:
        if sys.stdout.isatty():
            self._end_line(err=False)
        self._end_line(err=True)
        note(text, **style or {"dim": True})

    def finish(self) -> None:
        self._end_line(err=False)
        self._end_line(err=True)

    def _tool_call(self, update: Fields) -> None:
        call_id = f"{self._turn} {self._step} {update['toolCallId']}"
        title = update.get("title") or self._titles.get(call_id) or update.get("kind") or "A tool"
        if self._titles.get(call_id) != title:
            self._titles[call_id] = title
            self._activity(f"• {title}")
        if update.get("status") == "failed":
            self._activity(f"✗ {title} failed", fg="red")
        if self._verbose:
            for field, colours in (("input", None), ("diff", _DIFF_COLOURS), ("output", None)):
                if (text := update.get(field)) and self._shown.get((call_id, field)) != hash(text):
                    self._shown[call_id, field] = hash(text)
                    lines = str(text).split("\n")
                    more = [f"… {len(lines) - _SHOWN_DIFF_LINES} more lines"] * (
                        len(lines) > _SHOWN_DIFF_LINES
                    )
                    self._quote("\n".join(lines[:_SHOWN_DIFF_LINES] + more), colours)

    def _activity(self, text: str, **style: object) -> None:
        self.remark(one_line(text, columns()), **style)

    def _quote(self, text: str, colours: dict[str, str] | None = None) -> None:
        """Behind a margin, so that none of it can pass for our own words."""
        for line in clean(text).rstrip("\n").split("\n") if text else ():
            self.remark(f"  │ {line}", fg=(colours or {}).get(line[:1]))

    def _write(self, text: str, *, err: bool) -> None:
        if text := text.replace("\r", ""):  # A CRLF may be split between two updates.
            if sys.stdout.isatty():
                self._end_line(err=not err)
            say(text, nl=False, err=err, **{"dim": True} if err else {})
            self._unfinished[err] = not text.endswith("\n")

    def _end_line(self, *, err: bool) -> None:
        if self._unfinished[err]:
            self._unfinished[err] = False
            say(err=err)


class JsonView(View):
    """One line for each update, and then one for the result."""

    def update(self, update: Fields) -> None:
        say_json(update, compact=True)

    def result(self, result: Fields) -> None:
        say_json({"type": "result", **result}, compact=True)
