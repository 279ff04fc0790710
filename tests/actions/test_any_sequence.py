"""Runs seeded random sequences of actions, undos, cancels, outside edits, crashes and refusals.

After each step the cluster must be as a plain model has it, which knows only the rules of
docs/actions.md and the outcome of each request. `SEQUENCES=200` runs more than the usual few.
"""

import os
import random
from dataclasses import dataclass, field

import pytest

from dashboard.models import AuditEntry, QueueIntents
from tests.support import builders as b
from tests.support.acting import act, crash_at, in_hours, pass_hours, tick
from tests.support.dumps import rows
from tests.support.fake_cluster import on_real_patch, refuse
from tests.support.three_queues import NAMES, PRIORITIES

SEQUENCES, STEPS = int(os.environ.get("SEQUENCES", 4)), 30
MOMENTS = ("before sending", "before the answer", "after the step")
CAME_ABOUT = ("succeeded", "unchanged", "running", "scheduled")


@dataclass(eq=False)
class Change:
    """A change is one effect of an action: a `hold`, `release`, `value`, `transfer` or `job`."""

    kind: str
    of: object  # A queue and its state, a queue, both queues, or a field of the job.
    amount: int | str = 0
    starts: int | None = None
    ends: int | None = None
    is_shrink: bool = False
    counted: int = 0  # For a value, its current amount without loans.


@dataclass
class Model:
    hour: int = 0
    changes: list = field(default_factory=list)  # Those not taken back, the oldest first.
    planned: list = field(default_factory=list)
    busy: set = field(default_factory=lambda: set(NAMES))

    def __post_init__(self):
        for name in NAMES:
            self.add(Change("value", name, 100))
        self.changes += [Change("job", "active", True), Change("job", "class", "low")]

    def job(self):
        return {field: self.of("job", field)[-1].amount for field in ("active", "class")}

    def add(self, change):
        if change.kind == "value":
            change.counted = change.amount - (0 if change.ends else self.borrowed(change.of))
        if change.kind == "transfer" and not change.ends:
            self._shift(change, change.amount)
        self.changes.append(change)

    def remove(self, change):
        if change.kind == "transfer" and not change.ends:
            self._shift(change, -change.amount)
        self.changes.remove(change)

    def keep(self, change):
        if change.kind == "transfer" and change.ends:
            self._shift(change, change.amount)
        change.ends, change.is_shrink = None, False

    def _shift(self, transfer, amount):
        for name, sign in zip(transfer.of, (-1, 1), strict=True):
            for value in self.of("value", name):
                value.counted += sign * amount

    def of(self, kind, subject):
        return [change for change in self.changes if change.kind == kind and change.of == subject]

    def loans(self, name):
        return [
            change
            for change in self.changes
            if change.kind == "transfer" and change.ends and name in change.of
        ]

    def borrowed(self, name):
        return sum(loan.amount * (1 if loan.of[1] == name else -1) for loan in self.loans(name))

    def quota(self, name):
        return self.of("value", name)[-1].counted + self.borrowed(name)

    def is_held(self, name, state):
        changes = [change for change in self.changes if change.of == (name, state)]
        return bool(changes) and changes[-1].kind == "hold"

    def is_in_force(self, change):
        if change not in self.changes:
            return False
        later = self.changes[self.changes.index(change) + 1 :]
        return change.kind == "transfer" or not any(
            other.of == change.of and other.kind != "hold" and not other.ends for other in later
        )

    def run_timers(self):
        for change in [change for change in self.planned if change.starts <= self.hour]:
            self.planned.remove(change)
            self.add(change)
        for change in list(self.changes):
            has_shrunk = change.is_shrink and change.of[0] not in self.busy
            if change.is_shrink and not self.is_in_force(change):
                change.is_shrink = False
            elif has_shrunk or (change.ends and change.ends <= self.hour):
                self.remove(change)


class Sequence:
    def __init__(self, queues, seed):
        self.queues, self.fake, self.random = queues, queues.fake, random.Random(seed)
        self.model = Model()
        self.is_kueue = queues.scheduler == "kueue"
        self.has_outside_edits = seed % 2 == 1
        self.done = {}  # The changes that each entry has made or taken back, by its primary key.
        self.unchecked = []  # Entries whose outcomes are not yet read, with their effects.
        self.log = []
        for name in NAMES:
            queues.hold_gpus(name, 500)
        queues.submit_job()
        self.fake.poll()
        self.job_url = rows(queues.client, "workloads", job_name="waiting")[0]["url"]

    def step(self):
        choices = {
            self.transfer: 5,
            self.set_quota: 4,
            self.hold: 5,
            self.release: 2,
            self.window: 2,
            self.shrink: 2,
            self.edit_job: 3,
            self.undo: 4,
            self.cancel: 2,
            self.wait: 4,
            self.change_load: 1,
            self.edit_outside: 2 if self.has_outside_edits else 0,
        }
        (chosen,) = self.random.choices(list(choices), list(choices.values()))
        luck = self.random.random() if chosen not in (self.change_load, self.edit_outside) else 1
        if luck < 0.2:
            self.crash_in(chosen)
        elif luck < 0.35 and not self._may_end_partial(chosen):
            self.refuse_in(chosen)
        else:
            chosen()
            self.catch_up_and_check()

    def _may_end_partial(self, step):
        """A window or a close goes on without a queue that refuses. The model cannot tell which."""
        has_many_queues = step in (self.hold, self.release, self.window, self.undo)
        return has_many_queues or (step == self.wait and self.model.planned)

    def crash_in(self, step):
        """Another admin acts at once, before any poll, or the background comes first."""
        number, moment = self.random.randint(1, 3), self.random.choice(MOMENTS)
        self.log.append(f"crash at request {number}, {moment}")
        with crash_at(number, moment, is_reached=False):
            step()
        if self.random.random() < 0.7:
            # An edit gives another result before and after an overdue timer. A move does not.
            after_timer = step == self.wait
            self.transfer() if after_timer else self.random.choice([self.transfer, self.hold])()
        self.catch_up_and_check()

    def refuse_in(self, step):
        """One patch is refused, or fails before it is stored. A timer must get over that."""
        number, code = self.random.randint(1, 3), self.random.choice([403, 500])
        self.log.append(f"fault {code} at patch {number}")
        self.fake.faults["PATCH"] = on_real_patch(number, refuse(code))
        step()
        del self.fake.faults["PATCH"]
        self.catch_up_and_check()

    def catch_up_and_check(self):
        if any(change.is_shrink for change in self.model.changes) or self._is_unfinished():
            tick(self.fake, 2)
        for pk, effect in self.unchecked:
            entry = AuditEntry.objects.filter(pk=pk).first()
            if entry and entry.outcome in (*CAME_ABOUT, "cancelled"):
                effect(pk)
        self.unchecked.clear()
        self.model.run_timers()
        self.check()

    def _is_unfinished(self):
        return self.log[-1] == "wait" or any(
            line.startswith(("crash", "fault")) for line in self.log[-3:]
        )

    def check(self):
        model, queues = self.model, self.queues
        closed = [model.is_held(name, "closed") for name in NAMES]
        actual = [
            (queues.quota(name), queues.is_paused(name), queues.is_closed(name)) for name in NAMES
        ]
        wanted = [
            (model.quota(name), model.is_held(name, "paused"), is_closed)
            for name, is_closed in zip(NAMES, closed, strict=True)
        ]
        if self.is_kueue:
            actual.append(queues.is_closed("main"))
            wanted.append(closed[0] or model.is_held("main", "closed"))
        assert (actual, queues.job()) == (wanted, model.job()), "\n".join(self.log)
        settings = (setting for stored in QueueIntents.objects.all() for setting in stored.settings)
        assert [setting for setting in settings if setting.value != setting.written] == [], (
            "\n".join(self.log)
        )

    def ask(self, url, action, effect, **fields):
        self.log.append(f"{action} {url} {fields}")
        latest = AuditEntry.objects.order_by("pk").last()
        try:
            answer = act(self.queues.client, url, action, **fields)
        finally:
            entry = AuditEntry.objects.filter(pk__gt=latest.pk if latest else 0).first()
            if entry:
                self.unchecked.append((entry.pk, effect))
        self.log[-1] += f": {answer.status_code}"
        return answer

    def make(self, url, action, changes, may_be_refused=False, **fields):
        def effect(pk):
            self.done[pk] = ("made", changes)
            for change in changes:
                self.model.planned.append(change) if change.starts else self.model.add(change)

        if ends := changes[0].ends:
            fields["until"] = in_hours(ends - self.model.hour - 0.5)
        answer = self.ask(url, action, effect, **fields)
        may_be_refused = may_be_refused or "PATCH" in self.fake.faults
        assert may_be_refused or answer.status_code in (200, 202), (answer.content, self.log)

    def an_end(self):
        return self.random.choice([None, *(self.model.hour + hours for hours in (1, 2, 3))])

    def a_queue(self):
        return self.random.choices(NAMES, (3, 1, 1))[0]

    def transfer(self):
        pair, amount = tuple(self.random.sample(NAMES, 2)), self.random.randint(1, 5)
        changes = [Change("transfer", pair, amount, ends=self.an_end())]
        fields = {"resource": b.GPU, "to": pair[1], "amount": str(amount)}
        self.make(self.queues.url(pair[0]), "move", changes, **fields)

    def set_quota(self):
        name, amount = self.a_queue(), self.random.randint(80, 150)
        changes = [Change("value", name, amount, ends=self.an_end())]
        self.make(self.queues.url(name), "set-quota", changes, resource=b.GPU, nominal=str(amount))

    def shrink(self):
        name = self.a_queue()
        amount = self.model.quota(name) - self.random.randint(1, 3)
        changes = [Change("hold", (name, "paused"), is_shrink=True), Change("value", name, amount)]
        # The fake evicts nothing, so a drain is still about to, and the shrink is then refused.
        url = self.queues.url(name)
        policies = {row["stop_policy"] for row in rows(self.queues.client, "cluster-queues")}
        is_drained = "HoldAndDrain" in policies
        self.make(url, "shrink", changes, is_drained, resource=b.GPU, nominal=str(amount))

    def edit_job(self):
        """Only Kueue can deactivate a job, and only an active one takes another priority."""
        job = self.model.job()
        if not job["active"] or (self.is_kueue and self.random.random() < 0.5):
            action = "deactivate" if job["active"] else "reactivate"
            self.make(self.job_url, action, [Change("job", "active", not job["active"])])
        else:
            name = self.random.choice([name for name in PRIORITIES if name != job["class"]])
            changes = [Change("job", "class", name)]
            self.make(self.job_url, "set-priority", changes, priority_class=name)

    def _switch(self, actions):
        name, action = self.a_queue(), self.random.choice(actions)
        state = "closed" if action in ("close", "open") else "paused"
        if self.is_kueue and state == "closed" and self.random.random() < 0.4:
            return self.queues.local_url, action, ("main", state)
        return self.queues.url(name), action, (name, state)

    def hold(self):
        drain = ["drain"] if self.is_kueue else []
        url, action, subject = self._switch(["pause", "pause", "close", "close", *drain])
        change = Change("hold", subject, ends=None if action == "drain" else self.an_end())
        # A drained queue takes no timed pause.
        self.make(url, action, [change], self.is_kueue and action == "pause" and change.ends)

    def release(self):
        url, action, subject = self._switch(["resume", "open"])
        is_held_by_parent = subject[0] == "main" and self.model.is_held("a", "closed")
        self.make(url, action, [Change("release", subject)], is_held_by_parent)

    def window(self):
        first, second = self.random.sample(NAMES, 2)
        starts = self.random.choice([None, self.model.hour + 1])
        ends = self.model.hour + self.random.randint(2, 3)
        changes = [Change("hold", (n, "paused"), starts=starts, ends=ends) for n in (first, second)]
        start = {"starts_at": in_hours(0.25)} if starts else {}
        self.make(self.queues.url(first), "maintenance", changes, queues=[second], **start)

    def _an_entry(self):
        pk = self.random.choice(list(self.done)[-6:] or [0])
        return f"/api/v1/audit/{pk}/", *self.done.get(pk, ("made", []))

    def undo(self):
        url, verb, changes = self._an_entry()
        in_force = [change for change in changes if self.model.is_in_force(change)]

        def effect(pk):
            if verb == "made":
                self.done[pk] = ("removed", in_force)
                for change in in_force:
                    self.model.remove(change)
            for change in changes if verb == "removed" else ():
                change.ends = change.ends if (change.ends or 0) > self.model.hour else None
                self.model.add(change)

        answer = self.ask(url, "undo", effect)
        if verb == "made" and any(change.ends for change in in_force):
            assert answer.status_code == 200, (answer.content, self.log)

    def cancel(self):
        url, verb, changes = self._an_entry()
        is_temporary = verb == "made" and any(
            (change.ends or change.is_shrink)
            and (change in self.model.planned or self.model.is_in_force(change))
            for change in changes
        )

        def effect(_):
            for change in changes:
                if change in self.model.planned:
                    self.model.planned.remove(change)
                elif change in self.model.changes:
                    self.model.keep(change)
                change.ends = None

        answer = self.ask(url, "cancel", effect)
        assert (answer.status_code == 200) == is_temporary, (answer.content, self.log)

    def wait(self):
        self.log.append("wait")
        self.model.hour += 1
        pass_hours(1)
        tick(self.fake)

    def change_load(self):
        name = self.a_queue()
        self.model.busy ^= {name}
        self.log.append(f"busy: {self.model.busy}")
        self.queues.hold_gpus(name, 500 if name in self.model.busy else 0)
        self.fake.poll()

    def edit_outside(self):
        name, model = self.a_queue(), self.model
        self.log.append(f"outside edit of {name}")
        if model.is_held(name, "paused"):
            self.queues.resume_by_hand(name)
            lost = [change for change in model.changes if change.of == (name, "paused")]
        else:
            amount = model.quota(name) + self.random.choice([-7, 7])
            self.queues.edit_quota(name, amount)
            for loan in model.loans(name):
                model.keep(loan)
            lost = model.of("value", name)
            model.add(Change("value", name, amount))
        for change in lost:
            model.changes.remove(change)
        self.fake.poll()


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_the_queues_are_always_as_intended_and_all_that_is_temporary_comes_back(queues, seed):
    sequence = Sequence(queues, seed)
    for _ in range(STEPS):
        sequence.step()

    sequence.model.busy.clear()
    for name in NAMES:
        queues.hold_gpus(name, 0)
    for _ in range(3):
        sequence.wait()
        sequence.catch_up_and_check()

    assert [change for change in sequence.model.changes if change.ends] == []
    assert rows(queues.client, "audit", upcoming="true") == [], sequence.log
