"""What serving is measured against: a bare async FastAPI handler, and `implicit` behind the same server."""

import argparse
from typing import Any

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks import contenders
from benchmarks.planted import Planted

CATALOGUE = Planted((10_000, 100_000), 1_200_000)
RANK = 64

app = FastAPI()


@app.get("/readyz")
@app.post("/bare")
async def bare() -> Response:
    return _reply({"results": []})


@app.post("/train")
def train(scale: float) -> None:
    cells = CATALOGUE.scaled(scale).observations()
    app.state.seen = contenders.seen_matrix(cells)
    app.state.model = contenders.implicit_als(cells, RANK, threads=1)(1)


@app.post("/recommend")
async def recommend(request: Request) -> Response:
    query = orjson.loads(await request.body())
    user = query["given"]["user"]
    items, scores = app.state.model.recommend(user, app.state.seen[user], query["k"])
    pairs = zip(items.tolist(), scores.tolist(), strict=True)
    return _reply({"items": [{"label": label, "score": score} for label, score in pairs]})


def _reply(document: Any) -> Response:
    return Response(orjson.dumps(document), media_type="application/json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    uvicorn.run(
        app, host="127.0.0.1", port=parser.parse_args().port, log_level="warning", server_header=False
    )
