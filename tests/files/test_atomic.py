import errno
import os

import pandas as pd
import pytest

from noiseid.data.output import write_table
from noiseid.files.atomic import atomic, refuse_overwrite
from noiseid.model.errors import NoiseIdError


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "json"])
@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), NoiseIdError)],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, extension, failure, seen):
    def frames():
        yield pd.DataFrame({"x": [1]})
        raise failure

    path = tmp_path / f"out.{extension}"
    path.write_text("old")
    with pytest.raises(seen):
        write_table(frames(), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_link_is_followed_and_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600


def test_a_place_that_cannot_be_written_is_refused(tmp_path):
    for path in tmp_path, tmp_path / "absent" / "out.csv":
        with pytest.raises(NoiseIdError, match="Cannot write"), atomic(path):
            pass


def test_an_input_is_recognised_under_another_name(tmp_path):
    (tmp_path / "in").touch()
    os.link(tmp_path / "in", tmp_path / "alias")
    refuse_overwrite([tmp_path / "new"], [tmp_path / "in", None, "dag { a -> b }"])
    with pytest.raises(NoiseIdError, match="also an input"):
        refuse_overwrite([tmp_path / "alias"], ["-", tmp_path / "in"])
