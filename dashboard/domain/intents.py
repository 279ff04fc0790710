"""What admins intend for a queue, from which the value of each of its settings is derived.

A setting is a stack of layers. A final layer, such as a resume or an edit with no end, overrides
all that lie below it. Of the others, the latest quota value applies, and any hold keeps the queue
paused or closed. Loans are added to the result. So temporary changes may overlap, and end in any
order. Steps of the audit trail are named by their primary key.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.quantity import ZERO, as_quantity, parse_quantity

NO_STEP = 0  # Marks a layer that was found on the cluster, or that can no longer be undone.
_MOST_MOVES = 100


class SettingKey(NamedTuple):
    """Names whether a queue is paused, whether it is closed, or one field of its quota."""

    name: str
    flavor: str | None = None
    resource: str = ""

    @property
    def is_quota(self) -> bool:
        return self not in (PAUSED, CLOSED)

    @property
    def title(self) -> str:
        """Name a quota's field in a sentence, as in "the cpu lending limit on spot"."""
        flavor = f" on {self.flavor}" if self.flavor else ""
        field = "quota" if self.name == "nominal" else self.name.replace("_", " ")
        return f"the {self.resource} {field}{flavor}" if self.resource else f"the {field}"


PAUSED, CLOSED = SettingKey("paused"), SettingKey("closed")
HOLDS = (Operation.DRAIN, Operation.PAUSE, Operation.CLOSE)  # The strongest comes first.


class Layer(Struct, frozen=True, omit_defaults=True):
    value: str | None  # A quantity, or the operation that leads to the state. None is not set.
    step: int = NO_STEP
    is_final: bool = False
    offset: Decimal = ZERO  # What has been moved in or out for good since it was set.


class IntendedSetting(Struct, frozen=True, omit_defaults=True):
    key: SettingKey
    written: str | None  # What Queuedeck last left or found. Any other value is someone else's.
    layers: tuple[Layer, ...]  # The oldest comes first, and is always final.
    loans: dict[int, Decimal] = {}  # By step. What the queue has lent is negative.
    moves: tuple[int, ...] = ()  # The latest steps that are in the offsets and can be undone.
    is_zero_if_unset: bool = False  # Otherwise it is no limit.

    @classmethod
    def found(cls, key: SettingKey, value: str | None, is_zero_if_unset: bool) -> "IntendedSetting":
        return cls(key, value, (Layer(value, is_final=True),), is_zero_if_unset=is_zero_if_unset)

    @property
    def layers_in_force(self) -> tuple[Layer, ...]:
        last_final = max(place for place, layer in enumerate(self.layers) if layer.is_final)
        return self.layers[last_final:]

    @property
    def holds(self) -> list[Layer]:
        return [layer for layer in self.layers_in_force if layer.value in HOLDS]

    @property
    def steps_in_force(self) -> set[int]:
        layers = (layer.step for layer in self.layers_in_force)
        return {*layers, *self.loans, *self.moves} - {NO_STEP}

    @property
    def timed_layers(self) -> Sequence[Layer]:
        return self.layers_in_force[1:]

    @property
    def timed_steps(self) -> set[int]:
        """Return the steps of a quota's loans and timed values."""
        return {*(layer.step for layer in self.timed_layers), *self.loans}

    @property
    def net_loans(self) -> Decimal:
        return sum(self.loans.values(), ZERO)

    @property
    def value(self) -> str | None:
        """Return what the object should have now."""
        top = self.layers[-1]
        if not self.key.is_quota:
            held = {layer.value for layer in self.holds}
            return next((str(hold) for hold in HOLDS if hold in held), top.value)
        return self.value_of(top, self.net_loans)

    @property
    def lasting_value(self) -> str | None:
        """Return what a quota is once its timed values and loans have all ended."""
        return self.value_of(self.layers_in_force[0])

    def value_of(self, layer: Layer, loans: Decimal = ZERO) -> str | None:
        difference = layer.offset + loans
        if not difference or (layer.value is None and not self.is_zero_if_unset):
            return layer.value
        return as_quantity(self.key.resource, parse_quantity(layer.value or "0") + difference)

    def with_layer(self, layer: Layer) -> "IntendedSetting":
        """A final layer keeps what it overrides, so that it can be undone, and nothing older."""
        if not layer.is_final:
            return replace(self, layers=(*self.layers, layer))
        bottom, *overridden = self.layers_in_force
        return replace(self, layers=(replace(bottom, step=NO_STEP), *overridden, layer), moves=())

    def without(self, step: int) -> "IntendedSetting":
        return replace(
            self,
            layers=tuple(layer for layer in self.layers if layer.step != step),
            loans={other: amount for other, amount in self.loans.items() if other != step},
            moves=tuple(other for other in self.moves if other != step),
        )

    def shifted(self, amount: Decimal) -> "IntendedSetting":
        """Add the amount to every layer, so that it outlasts the timed ones."""
        layers = (replace(layer, offset=layer.offset + amount) for layer in self.layers)
        return replace(self, layers=tuple(layers))

    def without_drains(self) -> "IntendedSetting":
        """Turn each drain into a pause."""
        layers = (
            replace(layer, value=Operation.PAUSE.value) if layer.value == Operation.DRAIN else layer
            for layer in self.layers
        )
        return replace(self, layers=tuple(layers))


Settings = Mapping[SettingKey, IntendedSetting]


class IntentOrigin(NamedTuple):
    """Tells which step first asked for an intent, and what a later step does with it."""

    step: int
    is_timed: bool
    is_withdrawn: bool = False
    is_restored: bool = False  # Its withdrawal is taken back.


class _Intent(Struct, frozen=True, omit_defaults=True, tag=True):
    @property
    def keys(self) -> Sequence[SettingKey]:
        raise NotImplementedError

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        raise NotImplementedError

    def withdraw(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        return setting.without(step)

    def keep(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        """Take its end away, so that it stays."""
        return setting

    def apply(self, settings: Settings, origin: IntentOrigin) -> Settings:
        if origin.is_withdrawn:
            changed = {key: self.withdraw(settings[key], origin.step) for key in self.keys}
        else:
            changed = {key: self.add(settings[key], origin) for key in self.keys}
        return {**settings, **changed}


class Hold(_Intent, frozen=True):
    """Keeps a queue paused, drained or closed until it is withdrawn or released."""

    operation: Operation
    ends_drain: bool = False

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [CLOSED if self.operation == Operation.CLOSE else PAUSED]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        if self.ends_drain and not origin.is_restored:
            setting = setting.without_drains()
        # An undo never drains: that would evict what nobody was asked about.
        is_softened = origin.is_restored and self.operation == Operation.DRAIN
        operation = Operation.PAUSE if is_softened else self.operation
        return setting.with_layer(Layer(operation.value, origin.step))


class Release(_Intent, frozen=True):
    """Resumes or opens a queue, which ends all its holds."""

    operation: Operation

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [CLOSED if self.operation == Operation.OPEN else PAUSED]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        # Volcano can carry an `open` out late, after a close that it must not end.
        is_late = origin.step > 0 and not origin.is_restored
        newer = [layer for layer in setting.holds if is_late and layer.step > origin.step]
        if len(newer) == len(setting.holds):
            return setting
        older = replace(setting, layers=tuple(one for one in setting.layers if one not in newer))
        released = older.with_layer(Layer(self.operation.value, origin.step, is_final=True))
        # An undo must only pause.
        return replace(released, layers=(*released.without_drains().layers, *newer))


class SetValues(_Intent, frozen=True):
    """Sets fields of one quota. Loans are added to a timed value, and are part of any other."""

    flavor: str | None
    resource: str
    values: dict[str, str | None]
    queue_fields: tuple[str, ...] = ()  # Those of `values` that belong to no resource.

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [
            SettingKey(name)
            if name in self.queue_fields
            else SettingKey(name, self.flavor, self.resource)
            for name in self.values
        ]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        value = self.values[setting.key.name]
        if origin.is_timed:
            return setting.with_layer(Layer(value, origin.step))
        return setting.with_layer(Layer(value, origin.step, True, -setting.net_loans))

    def keep(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        layers = (
            replace(layer, is_final=True) if layer.step == step else layer
            for layer in setting.layers
        )
        return replace(setting, layers=tuple(layers))


class Transfer(_Intent, frozen=True):
    """Is one side of a loan or a move: the giver's with a negative amount, or the taker's."""

    key: SettingKey
    amount: Decimal

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [self.key]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        if origin.is_timed:
            return replace(setting, loans=setting.loans | {origin.step: self.amount})
        moves = (*setting.moves, origin.step)[-_MOST_MOVES:]
        return replace(setting.shifted(self.amount), moves=moves)

    def withdraw(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        return (setting if step in setting.loans else setting.shifted(-self.amount)).without(step)

    def keep(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        if step not in setting.loans:
            return setting
        return self.add(setting.without(step), IntentOrigin(step, is_timed=False))


class Reconcile(_Intent, frozen=True):
    """Adds nothing, and writes what follows from the rest, as when a parent has been closed."""

    key: SettingKey

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [self.key]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        return setting


Intent = Hold | Release | SetValues | Transfer | Reconcile


def edit_for(settings: Sequence[IntendedSetting]) -> Edit:
    """Return the edit that gives the object these values. Several are fields of one quota."""
    if not settings[0].key.is_quota:
        return Edit(str(settings[0].value))
    _, flavor, resource = max((setting.key for setting in settings), key=lambda key: key.resource)
    values = {setting.key.name: setting.value for setting in settings}
    return Edit(Operation.SET_QUOTA.value, flavor, resource, values)
