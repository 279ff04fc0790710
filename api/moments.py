"""What the answers about the past share."""

from drf_spectacular.utils import OpenApiParameter
from rest_framework.serializers import CharField, DateTimeField

from api.fields import OptionalText, time
from api.serializers import Serializer
from dashboard.queries.history.moments import Coverage
from dashboard.queries.times import Parameters


def documented(form: type[Parameters]) -> list[OpenApiParameter]:
    return [
        OpenApiParameter(
            name,
            description=str(field.help_text),
            enum=[value for value, _ in getattr(field, "choices", ())] or None,
        )
        for name, field in form().fields.items()
    ]


class KnowledgeSerializer(Serializer):
    cluster = CharField(source="cluster.name")
    coverage = CharField(help_text=", ".join(Coverage))
    polled_at = time(help_text="Its rows were current then. Null if it has none.")
    message = OptionalText()


class MomentSerializer(Serializer):
    at = DateTimeField()
    clusters = KnowledgeSerializer(many=True)
