"""Django's `dumpdata` and `loaddata` refuse, and name the commands that work."""

import pytest
from django.core.management import CommandError, call_command


@pytest.mark.parametrize("command", [["dumpdata", "--output"], ["loaddata"]])
def test_they_name_backup_and_import_and_leave_the_file_alone(tmp_path, command):
    file = tmp_path / "data.json"
    file.write_text("[]")

    with pytest.raises(CommandError, match=r"queuedeck backup.*queuedeck import"):
        call_command(*command, str(file))

    assert file.read_text() == "[]"
