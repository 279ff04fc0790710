import json
from typing import Any

from django.db import migrations


def assemble_again(apps: Any, schema_editor: Any) -> None:
    """A vcjob's minimum now has what it gives only as a limit, and only a changed part is read.

    A cursor for another path is not resumed."""
    apps.get_model("dashboard", "WorkloadObject").objects.update(digest="")
    for cluster in apps.get_model("dashboard", "Cluster").objects.all():
        kinds = json.loads(cluster.kinds)
        for name, state in kinds.items():
            if name.startswith("volcano/") and state.get("cursor"):
                state["cursor"]["path"] = ""
        cluster.kinds = json.dumps(kinds)
        cluster.save(update_fields=["kinds"])


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0012_asks_of_lines")]

    operations = [migrations.RunPython(assemble_again, migrations.RunPython.noop)]
