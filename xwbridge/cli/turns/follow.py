"""Follows a turn to its end: through questions, lost connections and restarts, with each update once."""

import math
import shlex
import signal
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Literal

from xwbridge.cli.address import Unreachable
from xwbridge.cli.bridge import Bridge, Fields
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.keyboard import choose
from xwbridge.cli.terminal import note
from xwbridge.cli.turns.view import View

Approvals = Literal["ask", "allow", "deny", "wait"]

RECONNECT_SECONDS = 300
#: A connection that has lasted this long counts as restored, though the turn has said nothing.
_SETTLED_SECONDS = 5
_DECISIONS = {"yes": "allow", "no": "deny", "always": "always"}


class Follower:
    def __init__(self, bridge: Bridge, session_id: str, view: View, approvals: Approvals) -> None:
        self._bridge, self._session_id, self._view, self._approvals = bridge, session_id, view, approvals
        self._seq = 0
        self._skipped_turns: Container[str] = ()
        self._lost_at: float | None = None
        self._resumed_at = math.inf
        #: Those that were shown, and have no answer from us yet.
        self._questions: dict[str, Fields] = {}
        self._cancel: Literal["", "wanted", "sent"] = ""

    def start(self, task: Fields) -> Fields:
        """`task` has a `clientRequestId`, so sending it again joins the turn and runs nothing twice."""

        def send() -> Fields:
            if self._cancel and not self._seq:
                self._send_cancel()
                raise Failure(Exit.CANCELLED, "Cancelled")
            if self._seq:
                self._resume()
            return self._bridge.stream("session.start", task, self._on_update)

        with self._ctrl_c_cancels():
            try:
                return self._persist(send, reached=False)
            except OSError:  # Of our own output, as after `| head`.
                note(self._may_go_on("The answer cannot be written"), fg="yellow")
                raise

    def attach(self, after_seq: int, skipped_turns: Container[str]) -> Fields:
        self._seq, self._skipped_turns = after_seq, skipped_turns

        def send() -> Fields:
            if self._lost_at:
                self._resume()
            params = {"sessionId": self._session_id, "afterSeq": self._seq}
            return self._bridge.stream("session.attach", params, self._on_update)

        return self._persist(send, reached=True)

    def _persist(self, send: Callable[[], Fields], *, reached: bool) -> Fields:
        """Until the bridge has been `reached`, a failure that ran nothing is final."""
        pause = 0.1
        while True:
            self._resumed_at = math.inf
            try:
                result = send()
                if result["status"] != "running" and result.get("code") != "RESTARTING":
                    return result
                why = "The bridge is restarting"
            except Failure as failure:
                may_run = isinstance(failure, Unreachable) and failure.sent
                if failure.status != Exit.UNAVAILABLE or not (reached or self._seq or may_run):
                    raise
                why = failure.message
            reached, now = True, time.monotonic()
            if self._cancel:
                raise self._unconfirmed()
            if self._lost_at is None or now - self._resumed_at > _SETTLED_SECONDS:
                self._lost_at, pause = now, 0.1
                self._view.remark("The connection to the bridge was lost. Reconnecting…", fg="yellow")
            if now - self._lost_at > RECONNECT_SECONDS:
                raise Failure(Exit.UNAVAILABLE, self._may_go_on(why))
            time.sleep(pause)
            pause = min(2 * pause, 2)

    def _resume(self) -> None:
        """Raises `not_found` if the session was closed meanwhile, when our task would start a new one."""
        self._open_questions()
        self._resumed_at = time.monotonic()
        for approval in list(self._questions.values()):
            self._answer(approval)

    def _on_update(self, update: Fields) -> None:
        if update["seq"] <= self._seq:
            return
        self._seq, self._lost_at = update["seq"], None
        if self._cancel == "wanted":
            self._send_cancel()
        if update["turnId"] not in self._skipped_turns:
            self._view.update(update)
        if update["type"] == "approval":
            self._questions[update["approvalId"]] = update
            self._answer(update)

    def _answer(self, approval: Fields) -> None:
        approval_id = approval["approvalId"]
        if approval_id in self._open_questions():  # A replay also holds those that are settled.
            self._view.question(approval)
            if decision := self._decide(approval_id):
                ids = {"sessionId": self._session_id, "approvalId": approval_id}
                if not self._bridge.rpc("session.approve", decision=decision, **ids)["accepted"]:
                    self._view.remark("Too late: the question is no longer open")
        del self._questions[approval_id]

    def _decide(self, approval_id: str) -> str | None:
        match self._approvals:
            case "ask":
                answer = choose(
                    "Allow this?", list(_DECISIONS), lambda: approval_id in self._open_questions()
                )
                if answer is None and not self._cancel:
                    self._view.remark("It was answered elsewhere, or has expired")
                return answer and _DECISIONS[answer]
            case "wait":
                self._view.remark(f"Waiting for an answer, such as from `xwbridge attach {self._session_id}`")
                return None
            case decision:
                self._view.remark("Allowed" if decision == "allow" else "Denied; see --approvals")
                return decision

    def _open_questions(self) -> list[str]:
        session = self._bridge.rpc("session.get", sessionId=self._session_id)
        return [approval["approvalId"] for approval in session["approvals"]]

    @contextmanager
    def _ctrl_c_cancels(self) -> Iterator[None]:
        """The stream goes on to the cancelled result, with its files. A second Ctrl-C waits for nothing."""

        def on_signal(number: int, frame: object) -> None:
            if self._cancel:
                raise Failure(Exit.CANCELLED, self._may_go_on("Interrupted"))
            self._cancel = "wanted"
            if self._seq:  # Any sooner, the cancel might overtake the task.
                self._send_cancel()

        before = signal.signal(signal.SIGINT, on_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def _send_cancel(self) -> None:
        self._cancel = "sent"
        try:
            self._bridge.rpc("session.cancel", sessionId=self._session_id)
        except Failure:
            raise self._unconfirmed() from None

    def _unconfirmed(self) -> Failure:
        return Failure(Exit.CANCELLED, self._may_go_on("The bridge did not confirm the cancel"))

    def _may_go_on(self, why: str) -> str:
        return f"{why}. The turn may be going on: see `xwbridge attach {shlex.quote(self._session_id)}`"
