"""Shows the “Will it fit?” form and its answer, and builds links that fill the form in."""

import re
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
from dashboard.domain.quantity import as_quantity, is_gpu
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.consistency import read_transaction
from dashboard.queries.fit import answers, questions
from dashboard.queries.workloads.explanations import Explanation
from dashboard.views.base import get_access, render_page

_MILLI = Decimal("0.001")
# A smaller pod needs less of these resources too. Each is rounded up to the given step.
_SCALED_WITH_POD = (("cpu", _MILLI), ("memory", Decimal(2**20)))
_DEFAULT_GPU = "nvidia.com/gpu"
_PAIR = re.compile(r"\s*([^\s=:]+)\s*[=:]\s*(\S+)\s*")
_QUEUE_ERRORS = {"invalid_choice": "Choose one of these queues."}
_MANIFEST_ATTRIBUTES = {
    "rows": 8,
    "spellcheck": "false",
    "data-most": questions.MAX_MANIFEST_BYTES,
    "data-too-large": questions.TOO_LARGE,
    "placeholder": "apiVersion: batch/v1\nkind: Job",
}


def _gpu_resource(queue: Queue | None) -> str:
    """Return the resource that the form's field “GPUs” stands for."""
    offered = (usage.resource for usage in queue.stats.usage) if queue else ()
    return next(filter(is_gpu, offered), _DEFAULT_GPU)


def fit_link(workload: Workload, queue: Queue, explanation: Explanation) -> str:
    """Return a link to the fit check of a job like this workload, or an empty string."""
    return _form_link(workload, queue, explanation, *_as_identical_pods(workload))


def smaller_link(workload: Workload, queue: Queue, explanation: Explanation) -> str:
    """Return a link to the fit check of a smaller job, or an empty string if there is none.

    The job takes what is available of the bottleneck or, if nothing is, half of what it requests
    now. It gets fewer pods before it gets smaller ones.
    """
    if not (bottleneck := explanation.available_now):
        return ""
    _, pod = _as_identical_pods(workload)
    resource, available = bottleneck.resource, bottleneck.available
    needed = workload.resources.requests.get(resource, 0)
    new_total = available if 0 < available < needed else Decimal(needed) // 2
    if not (new_total and pod[resource]):
        return ""
    if new_total < pod[resource]:
        ratio = new_total / pod[resource]
        for name, step in _SCALED_WITH_POD:
            if name in pod:
                pod[name] = ceil(pod[name] * ratio / step) * step
        pod[resource] = new_total
    return _form_link(workload, queue, explanation, int(new_total // pod[resource]), pod)


def _as_identical_pods(workload: Workload) -> tuple[int, dict[str, Decimal]]:
    """Return a pod count and one pod's requests, since the form has only one kind of pod."""
    # A launcher's requests are spread over the GPU workers.
    pod_sets, requests = workload.resources.pod_sets, workload.resources.requests
    workers = sum(pods.count for pods in pod_sets if any(map(is_gpu, pods.per_pod_requests)))
    pods = workers or workload.resources.pods or 1
    return pods, {name: round(total / pods * 1000) * _MILLI for name, total in requests.items()}


def _form_link(
    workload: Workload, queue: Queue, explanation: Explanation, pods: int, pod: dict[str, Decimal]
) -> str:
    """Return a link to the filled-in fit form, or "" if an amount is invalid, as half a GPU is."""
    quantities = {name: as_quantity(name, amount) for name, amount in pod.items()}
    try:
        for name, quantity in quantities.items():
            questions.read_amount(name, quantity)
    except BadField:
        return ""
    flavors = explanation.bottleneck.flavors if explanation.bottleneck else ()
    has_unsuitable_flavor = any(flavor.ruled_out for flavor in explanation.fits)
    query = {
        "flavor": flavors[0] if has_unsuitable_flavor and len(flavors) == 1 else "",
        "queue": queue.pk,
        "namespace": "" if queue.namespace else workload.namespace,
        "priority": workload.priority,
        "pods": pods,
        "gpus": quantities.pop(_gpu_resource(queue), ""),
        "cpu": quantities.pop("cpu", ""),
        "memory": quantities.pop("memory", ""),
        "more": ", ".join(f"{name}={amount}" for name, amount in quantities.items()),
    }
    return reverse("fit", query={name: value for name, value in query.items() if value})


def _text_field(label: str, placeholder: str, max_length: int = 300, **attrs: str) -> forms.Field:
    widget = forms.TextInput({"placeholder": placeholder, "autocomplete": "off", **attrs})
    return forms.CharField(label=label, required=False, max_length=max_length, widget=widget)


class FitForm(forms.Form):
    queue = forms.ChoiceField(required=False, error_messages=_QUEUE_ERRORS)
    priority = _text_field("Priority", "Default", list="priority-classes")
    namespace = _text_field("Namespace", "That of the queue or the manifest")
    pods = forms.IntegerField(required=False, min_value=1, max_value=questions.MAX_PODS)
    pods.widget.attrs["placeholder"] = "1"
    gpus = _text_field("GPUs", "0")
    cpu = _text_field("CPU", "0")
    memory = _text_field("Memory", "such as 16Gi")
    flavor = _text_field("Flavor", "Any", list="flavors")
    more = _text_field("Other resources", "example.com/licence=1, ...", max_length=5000)
    manifest = forms.CharField(label="Or paste a manifest", required=False, strip=False)
    manifest.widget = forms.Textarea(_MANIFEST_ATTRIBUTES)

    def __init__(self, access: Access, data: QueryDict | None, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        self._access, self._queues = access, questions.submittable_queues(access)
        rows = self._queues.values_list("cluster__name", "pk", "namespace", "name")
        choices = [
            (cluster, [(pk, f"{ns}/{name}" if ns else name) for _, pk, ns, name in group])
            for cluster, group in groupby(rows, lambda row: row[0])
        ]
        self.fields["queue"].choices = [("", "As the manifest says"), *choices]  # type: ignore[attr-defined]

    def answer(self) -> answers.FitAnswer | None:
        """Run the fit check. If the input is invalid, add errors to the form and return None."""
        if not self.is_valid():
            return None
        try:
            question = self._question()
            return None if self.errors else answers.check_fit(self._access, question)
        except BadField as error:
            self.add_error({"requests": "gpus"}.get(error.name, error.name), str(error))
            return None

    def _question(self) -> questions.FitQuestion:
        data = self.cleaned_data
        queue = self._queues.get(pk=data["queue"]) if data["queue"] else None
        requests = self._requests(queue)
        if not (requests or data["manifest"].strip()):
            raise BadField("gpus", "Say what each pod asks for, or paste a manifest.")
        names = ("namespace", "priority", "pods", "flavor", "manifest")
        fields = {name: data[name] for name in names}
        if queue:
            if queue.namespace and data["namespace"] not in ("", queue.namespace):
                raise BadField("namespace", f"That queue takes jobs only from {queue.namespace}.")
            fields |= {"cluster": queue.cluster.name, "scheduler": queue.scheduler}
            fields |= {"namespace": queue.namespace or data["namespace"], "queue": queue.name}
        return questions.FitQuestion(requests=requests, **fields)

    def _requests(self, queue: Queue | None) -> dict[str, str]:
        """Return one pod's requests, from the GPU, CPU, memory and “Other resources” fields."""
        data = self.cleaned_data
        resources = {"gpus": _gpu_resource(queue), "cpu": "cpu", "memory": "memory"}
        typed = [(field, name, data[field]) for field, name in resources.items() if data[field]]
        for part in filter(str.strip, data["more"].split(",")):
            if not (pair := _PAIR.fullmatch(part)):
                raise BadField("more", "Write each as NAME=QUANTITY, with commas between.")
            typed.append(("more", pair[1], pair[2]))
        requests: dict[str, str] = {}
        for field, resource, quantity in typed:
            try:
                questions.read_amount(resource, quantity)
            except BadField as error:
                self.add_error(field, str(error))
            if resource in requests:
                raise BadField(field, f"{resource} is given twice.")
            requests[resource] = quantity
        return requests


# The view changes nothing. The CSRF check would refuse an oversized manifest before the form could
# show an error at that field.
@csrf_exempt
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
@read_transaction()
def fit_page(request: HttpRequest) -> HttpResponse:
    """Show the fit check. A manifest may hold secrets, so the form sends it by POST."""
    access = get_access(request)
    is_oversized = int(request.META.get("CONTENT_LENGTH") or 0) > questions.MAX_BODY_BYTES
    data: QueryDict | None = None
    if is_oversized:
        data = QueryDict()
    elif request.method == "POST":
        data = request.POST
    elif not request.GET.keys().isdisjoint(["gpus", "cpu", "memory", "more"]):
        data = request.GET
    form = FitForm(access, data, request.GET.dict())
    if is_oversized:
        form.add_error("manifest", questions.TOO_LARGE)
    answer = form.answer()
    context = {
        "form": form,
        "answer": answer,
        "explanation": answer and answer.explanation,
        "classes": questions.priority_classes(access),
        "flavors": sorted(set(access.flavors().values_list("name", flat=True))),
    }
    clusters = [answer.queue.cluster] if answer else access.visible_clusters
    return render_page(request, "fit.html", clusters, context, 400 if form.errors else 200)
