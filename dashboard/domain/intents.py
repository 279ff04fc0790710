"""Records what admins intend for a queue, and derives the value of each setting from that.

A setting is a stack of layers. A final layer, such as a resume or an edit with no end, overrides
all layers below it. Of the layers above it, the latest quota value applies, and any hold keeps the
queue paused or closed. Loans are added to the result. Temporary changes may therefore overlap, and
end in any order. In this module, a `step` is the primary key of a step of the audit trail."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.quantity import ZERO, as_quantity, parse_quantity

NO_STEP = 0  # The step of a layer that was read from the cluster, or can no longer be undone.
_MAX_UNDOABLE_MOVES = 100


class SettingKey(NamedTuple):
    """Names one setting of a queue: whether it is paused, whether it is closed, or a quota."""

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
    """A layer is the value that one step asked for."""

    value: str | None  # A quantity, or the operation that leads to a state. None means unset.
    step: int = NO_STEP
    is_final: bool = False
    offset: Decimal = ZERO  # The quota that was permanently moved in or out since it was set.


class IntendedSetting(Struct, frozen=True, omit_defaults=True):
    """Holds all intents for one setting of one queue."""

    key: SettingKey
    written: str | None  # What Queuedeck last left or found. Any other value is someone else's.
    layers: tuple[Layer, ...]  # The oldest comes first, and is always final.
    loans: dict[int, Decimal] = {}  # Amounts by step. What the queue has lent is negative.
    moves: tuple[int, ...] = ()  # The latest steps that are in the offsets and can be undone.
    is_zero_if_unset: bool = False  # If this is false, an unset value means no limit.

    @classmethod
    def from_cluster(cls, key: SettingKey, value: str | None, is_zero_if_unset: bool) -> Self:
        """Return a setting with no intents yet, which starts from its value on the cluster."""
        return cls(key, value, (Layer(value, is_final=True),), is_zero_if_unset=is_zero_if_unset)

    @property
    def layers_in_force(self) -> tuple[Layer, ...]:
        """Return the last final layer and the layers above it."""
        last_final = max(index for index, layer in enumerate(self.layers) if layer.is_final)
        return self.layers[last_final:]

    @property
    def holds(self) -> list[Layer]:
        return [layer for layer in self.layers_in_force if layer.value in HOLDS]

    @property
    def steps_in_force(self) -> set[int]:
        layer_steps = (layer.step for layer in self.layers_in_force)
        return {*layer_steps, *self.loans, *self.moves} - {NO_STEP}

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
        """Return the value that the object should have now."""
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
        """Return the layer's quantity plus its offset and `loans`. No limit stays no limit."""
        difference = layer.offset + loans
        if not difference or (layer.value is None and not self.is_zero_if_unset):
            return layer.value
        return as_quantity(self.key.resource, parse_quantity(layer.value or "0") + difference)

    def with_layer(self, layer: Layer) -> "IntendedSetting":
        """Add a layer. A final layer keeps those that it overrides, for an undo, and no older."""
        if not layer.is_final:
            return replace(self, layers=(*self.layers, layer))
        bottom, *overridden = self.layers_in_force
        return replace(self, layers=(replace(bottom, step=NO_STEP), *overridden, layer), moves=())

    def without(self, step: int) -> "IntendedSetting":
        """Remove the layer, loan or move of this step."""
        layers = tuple(layer for layer in self.layers if layer.step != step)
        loans = {other: amount for other, amount in self.loans.items() if other != step}
        moves = tuple(other for other in self.moves if other != step)
        return replace(self, layers=layers, loans=loans, moves=moves)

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


QueueSettings = Mapping[SettingKey, IntendedSetting]


class IntentOrigin(NamedTuple):
    """Tells which step first asked for an intent, and whether a later step reverses it."""

    step: int
    is_timed: bool
    is_withdrawn: bool = False  # The intent is being undone.
    is_restored: bool = False  # The undo of the intent is being undone.


class _Intent(Struct, frozen=True, omit_defaults=True, tag=True):
    @property
    def keys(self) -> Sequence[SettingKey]:
        raise NotImplementedError

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        return setting

    def withdraw(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        return setting.without(step)

    def keep(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        """Make the step's timed change permanent."""
        return setting

    def apply(self, settings: QueueSettings, origin: IntentOrigin) -> QueueSettings:
        """Return the queue's settings with this intent added or withdrawn."""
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
        # An undo never drains, because nobody has confirmed the evictions.
        is_restored_drain = origin.is_restored and self.operation == Operation.DRAIN
        operation = Operation.PAUSE if is_restored_drain else self.operation
        return setting.with_layer(Layer(operation.value, origin.step))


class Release(_Intent, frozen=True):
    """Resumes or opens a queue, which ends all its holds."""

    operation: Operation

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [CLOSED if self.operation == Operation.OPEN else PAUSED]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        """Add a final layer that ends the holds, except those made after this release."""
        # Volcano can carry out an `open` late, after a newer close that it must not end.
        # A step that is only planned has a negative number, and cannot be late.
        may_be_late = origin.step > 0 and not origin.is_restored
        newer_holds = [layer for layer in setting.holds if may_be_late and layer.step > origin.step]
        if len(newer_holds) == len(setting.holds):
            return setting
        older_layers = tuple(layer for layer in setting.layers if layer not in newer_holds)
        release = Layer(self.operation.value, origin.step, is_final=True)
        # The drains become pauses, so that undoing the release evicts nothing.
        released = replace(setting, layers=older_layers).with_layer(release).without_drains()
        return replace(released, layers=(*released.layers, *newer_holds))


class SetValues(_Intent, frozen=True):
    """Sets fields of one quota. Loans count on top of a timed value, but within a permanent one."""

    flavor: str | None
    resource: str
    values: dict[str, str | None]
    queue_fields: tuple[str, ...] = ()  # The keys of `values` that belong to no resource.

    @property
    def keys(self) -> Sequence[SettingKey]:
        keys = (SettingKey(name, self.flavor, self.resource) for name in self.values)
        return [SettingKey(key.name) if key.name in self.queue_fields else key for key in keys]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        value = self.values[setting.key.name]
        if origin.is_timed:
            return setting.with_layer(Layer(value, origin.step))
        offset = -setting.net_loans  # This cancels the loans out, so that the queue gets `value`.
        return setting.with_layer(Layer(value, origin.step, is_final=True, offset=offset))

    def keep(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        layers = (replace(old, is_final=old.is_final or old.step == step) for old in setting.layers)
        return replace(setting, layers=tuple(layers))


class Transfer(_Intent, frozen=True):
    """Changes one side of a loan or a move. The amount is negative for the queue that gives."""

    key: SettingKey
    amount: Decimal

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [self.key]

    def add(self, setting: IntendedSetting, origin: IntentOrigin) -> IntendedSetting:
        if origin.is_timed:
            return replace(setting, loans=setting.loans | {origin.step: self.amount})
        moves = (*setting.moves, origin.step)[-_MAX_UNDOABLE_MOVES:]
        return replace(setting.shifted(self.amount), moves=moves)

    def withdraw(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        if step not in setting.loans:
            setting = setting.shifted(-self.amount)
        return setting.without(step)

    def keep(self, setting: IntendedSetting, step: int) -> IntendedSetting:
        if step not in setting.loans:
            return setting
        return self.add(setting.without(step), IntentOrigin(step, is_timed=False))


class Reconcile(_Intent, frozen=True):
    """Adds no intent, but has the setting written again, as when the queue's parent is closed."""

    key: SettingKey

    @property
    def keys(self) -> Sequence[SettingKey]:
        return [self.key]


Intent = Hold | Release | SetValues | Transfer | Reconcile


def edit_for(settings: Sequence[IntendedSetting]) -> Edit:
    """Return the edit that writes these settings: one state, or the fields of one quota."""
    if not settings[0].key.is_quota:
        return Edit(str(settings[0].value))
    _, flavor, resource = max((setting.key for setting in settings), key=lambda key: key.resource)
    values = {setting.key.name: setting.value for setting in settings}
    return Edit(Operation.SET_QUOTA.value, flavor, resource, values)
