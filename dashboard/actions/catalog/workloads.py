"""Defines the actions on a workload."""

from dashboard.actions.catalog.base import Action
from dashboard.actions.catalog.fields import Text
from dashboard.actions.planner import PlanningContext, StepSpec
from dashboard.domain.edits import Edit
from dashboard.domain.workloads import ENDED_STATES, UNSTARTED_STATES
from dashboard.models import Workload


class _WorkloadAction(Action):
    """Applies the scheduler's operation that has the same name as the action."""

    applies_to = Workload

    def step_specs(self, context: PlanningContext) -> list[StepSpec]:
        workload = self.obj
        assert isinstance(workload, Workload)
        edit = Edit(self.name, priority_class=self.data.get("priority_class") or "")
        return [StepSpec(workload, context.check(workload, edit))]


def _priority_classes(workload: Workload, context: PlanningContext, _: object) -> dict[str, str]:
    classes = workload.adapter.priority_classes(context.cluster_state)
    names = sorted(classes.keys() - {""}, key=lambda name: (-classes[name], name))
    prompt = "Choose…" if names else "There is none, or they cannot be read"
    return {"": prompt} | {name: f"{name} ({classes[name]:,})" for name in names}


class SetPriority(_WorkloadAction):
    name, button, verb = "set-priority", "Set priority", "Set the priority of"
    icon = "arrow-up-down"

    priority_class = Text("Priority class", choices=_priority_classes)

    @classmethod
    def explains_absence(cls, obj: Workload) -> bool:
        return obj.state in UNSTARTED_STATES


class Deactivate(_WorkloadAction):
    name, button, verb = "deactivate", "Deactivate", "Deactivate"
    icon = "circle-slash"
    is_for_members = True

    @classmethod
    def explains_absence(cls, obj: Workload) -> bool:
        return obj.state not in ENDED_STATES


class Reactivate(_WorkloadAction):
    name, button, verb = "reactivate", "Reactivate", "Reactivate"
    icon = "play"
    is_for_members = True
