import csv
import json
import re
import shutil

from fedfilter import commands
from tests.helpers import NAMES


def test_screening_a_folder(filter_file, folders, tmp_path):
    data = shutil.copytree(folders["mixed"], tmp_path / "data")
    junk = next(folders["junk"].rglob("*.png"))
    hostile = ["=1+1.png", "<b>.png", "<!--<script>.png", "caf\udce9.png"]
    for name in hostile:
        shutil.copy(junk, data / name)
    (data / NAMES[0] / "empty.jpg").touch()
    before = {path: path.read_bytes() for path in data.rglob("*.*")}
    commands.screen(filter_file, data, tmp_path / "out", {})

    assert before == {path: path.read_bytes() for path in data.rglob("*.*")}
    rows = list(csv.DictReader((tmp_path / "out/decisions.csv").open()))
    assert list(rows[0]) == ["index", "path", "label", "keep", "score", "p_value", "reason"]
    by_path = {row["path"]: row for row in rows}
    assert len(by_path) == 505
    assert (by_path["'=1+1.png"]["keep"], by_path[f"{NAMES[0]}/empty.jpg"]["reason"]) == ("0", "unreadable")

    page = (tmp_path / "out/review.html").read_text()
    assert "<b>.png" not in page
    assert "<!--" not in page
    items = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["items"]
    assert set(hostile) <= {item[1] for item in items}
    assert sum(item[3] != "borderline" for item in items) == sum(row["keep"] == "0" for row in rows)
    assert all(len(item[5]) == 3 for item in items if item[3] != "unreadable")

    (tmp_path / "list.csv").write_text("path,keep\n'=1+1.png,1\n")
    commands.screen(filter_file, data, tmp_path / "out", {"overrides": tmp_path / "list.csv"})
    assert "'=1+1.png,,1," in (tmp_path / "out/decisions.csv").read_text()
