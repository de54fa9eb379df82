"""Carries out a plan, or ends one that a crash cut short. All of it blocks."""

from msgspec.structs import replace
from twisted.logger import Logger

from xwbridge.storage.direct import Unusable, other_replicas, transaction
from xwbridge.storage.move import move, settle
from xwbridge.system.instance import Instance, Journal, Plan

log = Logger()


class Maintenance:
    def __init__(self, instance: Instance, journal: Journal, plan: Plan) -> None:
        self._instance, self._journal, self._plan = instance, journal, plan
        self._error = "the daemon stopped half-way"

    def run(self) -> None:
        """Raises `Unusable` while a server that knows the outcome cannot be asked. Then call it again."""
        done = self._move() if self._journal.operation == "database" else self._rotate()
        if done:
            log.info("Maintenance is complete")
            ended = replace(self._journal, phase="complete", step="done")
        else:
            log.error("Maintenance failed, and changed nothing: {error}", error=self._error)
            ended = replace(self._journal, phase="failed", last_error=self._error)
        self._instance.save(database_url=self._plan.new_url if done else None, journal=ended, plan=None)

    def _move(self) -> bool:
        source, target = self._instance.place(self._plan.old_url), self._plan.new_url
        if self._journal.step == "drain":
            self._note(replace(self._journal, step="copy"))
            try:
                log.info("Moved and verified {count} rows", count=move(source, target))
                return True
            except Unusable as error:
                self._error = str(error)
            except Exception:
                log.failure("The copy failed")
                self._error = "the copy failed; the bridge's log has the details"
        return settle(source, target, self._instance.record.instance_id)

    def _rotate(self) -> bool:
        from xwbridge.storage.password import set_password, works

        plan = self._plan
        self._note(replace(self._journal, step="alter"))
        # On a server that trusts us, any password works. So only setting it shows that it is set.
        if works(plan.old_url):
            try:
                with transaction(plan.old_url) as connection:
                    if other_replicas(connection):
                        raise Unusable("another replica is running; stop it first")
                set_password(plan.admin_url or plan.old_url, plan.role, plan.password)
            except Unusable as error:
                self._error = str(error)
                if works(plan.old_url):
                    return False
        if works(plan.new_url):
            return True
        if works(plan.old_url):
            self._error = "the server checks this role's password elsewhere"
            return False
        raise Unusable("PostgreSQL is down, or takes neither the old password nor the new")

    def _note(self, journal: Journal) -> None:
        self._instance.save(journal=journal)
        self._journal = journal
