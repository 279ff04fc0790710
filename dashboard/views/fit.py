"""“Will it fit?”: the form, and its answer."""

import re
from dataclasses import replace
from decimal import Decimal
from itertools import groupby
from math import ceil
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from dashboard.domain.edits import BadField
from dashboard.domain.explanations import Bottleneck
from dashboard.domain.quantity import as_quantity, is_gpu
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.consistency import one_moment
from dashboard.queries.fit import (
    MOST_BODY_BYTES,
    MOST_MANIFEST_BYTES,
    MOST_PODS,
    TOO_LARGE,
    FitAnswer,
    FitQuestion,
    check_fit,
    entrances,
    priority_classes,
    read_amount,
)
from dashboard.queries.workloads.explanations import Explanation
from dashboard.views.frame import access_of, render_page

_MILLI = Decimal("0.001")
_FOLLOW = (("cpu", _MILLI), ("memory", Decimal(2**20)))  # A smaller pod needs less of these too.
_ANY_GPU = "nvidia.com/gpu"
_PAIR = re.compile(r"\s*([^\s=:]+)\s*[=:]\s*(\S+)\s*")


def gpu_of(queue: Queue | None) -> str:
    """The resource that the form's field “GPUs” stands for."""
    offered = (each.resource for each in queue.stats.usage) if queue else ()
    return next(filter(is_gpu, offered), _ANY_GPU)


def fit_link(workload: Workload, queue: Queue, explanation: Explanation) -> str:
    return _link(workload, queue, explanation, *_as_like_pods(workload))


def smaller_link(
    workload: Workload, queue: Queue, explanation: Explanation, room: Bottleneck
) -> str:
    """As large as the room or, with none, half the job. It has fewer pods before smaller ones."""
    needed, (_, pod) = workload.resources.requests.get(room.resource, 0), _as_like_pods(workload)
    size = room.available if 0 < room.available < needed else Decimal(needed) // 2
    if not (size and pod[room.resource]):
        return ""
    if size < pod[room.resource]:
        part = size / pod[room.resource]
        pod |= {name: ceil(pod[name] * part / unit) * unit for name, unit in _FOLLOW if name in pod}
        pod[room.resource] = size
    return _link(workload, queue, explanation, int(size // pod[room.resource]), pod)


def _as_like_pods(workload: Workload) -> tuple[int, dict[str, Decimal]]:
    """The form has one kind of pod, so a launcher's requests are spread over the GPU workers."""
    resources = workload.resources
    workers = sum(each.count for each in resources.pod_sets if any(map(is_gpu, each.each)))
    pods = workers or resources.pods or 1
    return pods, {
        name: round(each / pods * 1000) * _MILLI for name, each in resources.requests.items()
    }


def _link(
    workload: Workload, queue: Queue, explanation: Explanation, pods: int, pod: dict[str, Decimal]
) -> str:
    """Empty where the form would refuse it, as for a fraction of a device."""
    each = {name: as_quantity(name, amount) for name, amount in pod.items()}
    try:
        for name, quantity in each.items():
            read_amount(name, quantity)
    except BadField:
        return ""
    bottleneck = explanation.bottleneck
    is_choosy = any(fit.ruled_out for fit in explanation.fits)
    query = {
        "flavor": bottleneck.flavors[0]
        if bottleneck and is_choosy and len(bottleneck.flavors) == 1
        else "",
        "queue": queue.pk,
        "priority": workload.priority,
        "pods": pods,
        "gpus": each.pop(gpu_of(queue), ""),
        "cpu": each.pop("cpu", ""),
        "memory": each.pop("memory", ""),
        "more": ", ".join(f"{name}={amount}" for name, amount in each.items()),
    }
    return reverse("fit", query={name: value for name, value in query.items() if value})


def _text(label: str, placeholder: str = "", most: int = 300, **attrs: str) -> forms.CharField:
    widget = forms.TextInput({"placeholder": placeholder, "autocomplete": "off", **attrs})
    return forms.CharField(label=label, required=False, max_length=most, widget=widget)


class FitForm(forms.Form):
    queue = forms.ChoiceField(
        required=False, error_messages={"invalid_choice": "Choose one of these queues."}
    )
    priority = _text("Priority", "Default", list="priority-classes")
    pods = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=MOST_PODS,
        widget=forms.NumberInput({"placeholder": "1"}),
    )
    gpus = _text("GPUs", "0")
    cpu = _text("CPU", "0")
    memory = _text("Memory", "such as 16Gi")
    flavor = _text("Flavor", "Any", list="flavors")
    more = _text("Other resources", "example.com/licence=1, ...", most=5000)
    manifest = forms.CharField(
        label="Or paste a manifest",
        required=False,
        strip=False,
        widget=forms.Textarea(
            {
                "rows": 8,
                "spellcheck": "false",
                "data-most": MOST_MANIFEST_BYTES,
                "data-too-large": TOO_LARGE,
                "placeholder": "apiVersion: batch/v1\nkind: Job",
            }
        ),
    )

    def __init__(self, access: Access, data: QueryDict | None, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        self._access = access
        rows = entrances(access).values_list("cluster__name", "pk", "namespace", "name")
        choices = [
            (cluster, [(pk, f"{space}/{name}" if space else name) for _, pk, space, name in own])
            for cluster, own in groupby(rows, lambda row: row[0])
        ]
        self.fields["queue"].choices = [("", "As the manifest says"), *choices]  # type: ignore[attr-defined]

    def answer(self) -> FitAnswer | None:
        if not self.is_valid():
            return None
        try:
            question = self._question()
            return None if self.errors else check_fit(self._access, question)
        except BadField as error:
            self.add_error({"requests": "gpus"}.get(error.name, error.name), str(error))
            return None

    def _question(self) -> FitQuestion:
        given = dict(self.cleaned_data)
        queue = entrances(self._access).get(pk=given["queue"]) if given["queue"] else None
        requests = self._requests(queue)
        if not (requests or given["manifest"].strip()):
            raise BadField("gpus", "Say what each pod asks for, or paste a manifest.")
        asked = FitQuestion(
            priority=given["priority"],
            requests=requests,
            pods=given["pods"],
            flavor=given["flavor"],
            manifest=given["manifest"],
        )
        if queue is None:
            return asked
        return replace(
            asked,
            cluster=queue.cluster.name,
            scheduler=queue.scheduler,
            namespace=queue.namespace,
            queue=queue.name,
        )

    def _requests(self, queue: Queue | None) -> dict[str, str]:
        given = self.cleaned_data
        typed = [
            ("gpus", gpu_of(queue), given["gpus"]),
            ("cpu", "cpu", given["cpu"]),
            ("memory", "memory", given["memory"]),
        ]
        for part in filter(str.strip, given["more"].split(",")):
            if not (pair := _PAIR.fullmatch(part)):
                raise BadField("more", "Write each as NAME=QUANTITY, with commas between.")
            typed.append(("more", pair[1], pair[2]))
        requests: dict[str, str] = {}
        for field, resource, quantity in filter(lambda each: each[2], typed):
            try:
                read_amount(resource, quantity)
            except BadField as error:
                self.add_error(field, str(error))
            if resource in requests:
                raise BadField(field, f"{resource} is given twice.")
            requests[resource] = quantity
        return requests


# It changes nothing, and the check would refuse an oversized manifest with no word at the field.
@csrf_exempt
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
@one_moment()
def fit_page(request: HttpRequest) -> HttpResponse:
    """A manifest may hold secrets, so only a POST takes one. The rest can be in a link."""
    access = access_of(request)
    is_oversized = int(request.META.get("CONTENT_LENGTH") or 0) > MOST_BODY_BYTES
    is_asked = not request.GET.keys().isdisjoint(["gpus", "cpu", "memory", "more"])
    if is_oversized:
        data: QueryDict | None = QueryDict()
    else:
        data = request.POST if request.method == "POST" else request.GET if is_asked else None
    form = FitForm(access, data, request.GET.dict())
    if is_oversized:
        form.add_error("manifest", TOO_LARGE)
    answer = form.answer()
    context = {
        "form": form,
        "answer": answer,
        "explanation": answer and answer.explanation,
        "classes": priority_classes(access),
        "flavors": sorted(set(access.flavors().values_list("name", flat=True))),
    }
    clusters = [answer.queue.cluster] if answer else access.visible_clusters
    return render_page(request, "fit.html", clusters, context, 400 if form.errors else 200)
