"""What can be looked at before acting: a file's first rows, a mode's labels, and an update's overlap."""

import io

import openpyxl
import pytest

from tests.support import shop
from tests.support.client import body, problem
from tests.support.samples import HIDDEN, OBSERVED, TRUTH, ratings_csv

DOUBTFUL = [["a", "b", "c"], *([str(n // 2), str(n % 2), str(n + 4)] for n in range(8))]


def as_xlsx(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content", ["\n".join(map(";".join, DOUBTFUL)), as_xlsx(DOUBTFUL)], ids=["csv", "xlsx"]
)
def test_a_table_that_an_upload_refuses_has_a_preview(api, content):
    assert api.post("/v1/datasets?dry_run=true", content=content).status_code == 422
    assert body(api.post("/v1/previews", content=content)) == {"columns": DOUBTFUL[0], "rows": DOUBTFUL[1:6]}


def test_a_preview_leaves_out_what_is_no_text(api):
    assert body(api.post("/v1/previews", content="[[1, 2], [3, 4]]")) == {"columns": [], "rows": []}
    nested = '[{"id": 7, "tags": ["x"], "note": null}]'
    assert body(api.post("/v1/previews", content=nested))["rows"] == [["7", "", ""]]


def test_labels_come_in_runs_with_their_steps(api):
    rows = (
        f"{name},{month},{n}.5\n" for name in "ab" for n, month in enumerate((202311, 202312, 202401, 202404))
    )
    model = api.fit(
        api.upload("name,month,value\n" + "".join(rows)), {"kind": "cp", "rank": 1, "time": {"mode": "month"}}
    )

    def labels(mode, **options):
        found = body(api.get(f"/v1/models/{model}/labels/{mode}", params=options))
        return found["spacing"], [(item["label"], item["coordinate"]) for item in found["items"]]

    assert labels("month", offset=1) == ("steps", [(202312, 1), (202401, 2), (202404, 5)])
    assert labels("month", around=202404, limit=2) == ("steps", [(202401, 2), (202404, 5)])
    assert labels("name") == (None, [("a", None), ("b", None)])
    assert labels("name", offset=10**30) == (None, [])
    assert "no label" in problem(api.get(f"/v1/models/{model}/labels/name?around=c"), 422)


def test_labels_have_their_attributes_and_ids_no_coordinates(api):
    items = api.upload(shop.csv(shop.ITEMS), features_of="item")
    model = api.fit(api.upload(shop.csv(shop.LOG)), shop.SPEC, features={"item": items})
    found = body(api.get(f"/v1/models/{model}/labels/item?label=3"))
    attributes = {"maker_id": "8", "in_stock": False, "weight": 1.5, "tags": ["all", "t3"]}
    assert found["items"] == [{"label": 3, "position": 3, "coordinate": None, "attributes": attributes}]
    assert found["attributes"][-1] == {"name": "tags", "values": ["all", "t0", "t1", "t2", "t3", "t4"]}


def test_the_modes_examples_name_an_observed_cell(api):
    model = api.fit(
        api.upload("town,good,value\nayr,tea,1.5\nayr,wine,3\nbath,ale,2\nbath,tea,4\n"),
        {"kind": "cp", "rank": 1},
    )
    found = [body(api.get(f"/v1/models/{model}/labels/{mode}")) for mode in ("town", "good")]
    assert [mode["example"] for mode in found] == ["ayr", "tea"]


def test_an_estimate_counts_the_cells_that_the_model_has_already(api):
    cells = {cell: TRUTH[cell] for cell in [*HIDDEN[:5], *list(OBSERVED)[:3]]}
    job = {"dataset": api.upload(ratings_csv(cells)), "update": api.fit(), "validate_only": True}
    assert body(api.post("/v1/jobs", json=job))["held"] == 3
