"""fetch_geosphere and the example, against a local mock server."""

import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import pytest

from difftree import datasets

EXAMPLE = Path(__file__).parents[2] / "examples" / "sobolev_study.py"


def make_response(query):
    """A response in the service's layout, with synthetic weather and no values on the third day."""
    days = np.arange(np.datetime64(query["start"]), np.datetime64(query["end"]) + 1)
    rng = np.random.default_rng(0)
    lowest = 5 - 10 * np.cos(np.arange(len(days)) / 58) + rng.normal(0, 3, len(days))
    weather = {"tlmin": lowest, "tlmax": 8 + 1.2 * lowest + rng.normal(0, 3, len(days))}
    parameters = {}
    for name in sorted(query["parameters"].split(",")):
        data = [None if i == 2 else value for i, value in enumerate(weather[name].round(1))]
        parameters[name] = {"name": "Lufttemperatur", "unit": "°C", "data": data}
    properties = {"parameters": parameters, "station": int(query["station_ids"])}
    return {
        "type": "FeatureCollection",
        "timestamps": [f"{day}T00:00+00:00" for day in days],
        "features": [{"type": "Feature", "properties": properties}],
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = {key: value for key, (value,) in parse_qs(urlsplit(self.path).query).items()}
        self.server.queries.append(query)
        if self.server.responses:
            status, headers, body = self.server.responses.pop(0)
        else:
            response = make_response(query)
            self.server.corrupt(response, response["features"][0]["properties"])
            status, headers, body = 200, {}, json.dumps(response, ensure_ascii=False).encode()
        if status is None:
            return
        self.send_response(status)
        for name, value in ({"content-length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        service.url = f"http://127.0.0.1:{service.server_port}/v1/station/historical/klima-v2-1d"
        service.queries, service.responses, service.corrupt = [], [], lambda *_: None
        thread = threading.Thread(target=service.serve_forever, args=(0.005,))
        thread.start()
        yield service
        service.shutdown()
        thread.join()


def fetch(server, **changes):
    arguments = {"station": 30, "parameters": ["tlmin", "tlmax"], "url": server.url}
    return datasets.fetch_geosphere(
        **arguments | {"start": "2024-08-01", "end": "2024-08-07"} | changes
    )


def test_columns_are_matched_by_name_and_nulls_are_nan(server):
    days = fetch(server, start=pd.Timestamp("2024-08-01"))
    query = {
        "parameters": "tlmin,tlmax",
        "station_ids": "30",
        "start": "2024-08-01",
        "end": "2024-08-07",
    }
    assert server.queries == [query]
    assert list(pd.DataFrame(days)) == ["date", "tlmin", "tlmax"]
    assert [str(day) for day in days["date"]] == [f"2024-08-0{day}" for day in range(1, 8)]
    for name, series in make_response(query)["features"][0]["properties"]["parameters"].items():
        np.testing.assert_array_equal(days[name], np.array(series["data"], dtype=float))
        assert np.isnan(days[name][2])


def test_short_rate_limit_is_retried(server, monkeypatch):
    delays = []
    monkeypatch.setattr(datasets.time, "sleep", delays.append)
    server.responses = [(429, {"ratelimit-reset": "2"}, b"slow down"), (429, {}, b"")]
    assert len(fetch(server)["tlmin"]) == 7
    assert delays == [2, 1]


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ([(429, {"ratelimit-reset": "1800"}, b"")], "429.*1800 s"),
        ([(429, {"ratelimit-reset": "0"}, b"")] * 4, "429"),
        ([(403, {}, b'{"detail": "ids {30} are not allowed"}')], "403.*not allowed"),
        ([(422, {}, b'{"detail": [{"msg": "bad date"}]}')], "422.*bad date"),
        ([(504, {}, b"<html>Gateway \xff</html>")], "504.*Gateway"),
        ([(500, {}, b"[]")], "500"),
        ([(200, {}, b"<html>")], "not usable"),
        ([(200, {"content-length": 999}, b'{"timestamps": [')], "not usable|cannot download"),
        ([(None, {}, b"")], "cannot download"),
    ],
)
def test_error_includes_http_status_and_detail(server, responses, message):
    server.responses = list(responses)
    with pytest.raises(datasets.GeoSphereError, match=message):
        fetch(server)
    assert len(server.queries) == len(responses)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda _, properties: properties["parameters"]["tlmax"]["data"].extend([1] * 7),
            "14 values.*7 days",
        ),
        (
            lambda _, properties: properties["parameters"]["tlmax"].update(data=["5"] * 7),
            "not a number",
        ),
        (lambda _, properties: properties["parameters"].pop("tlmin"), "lacks 'tlmin'"),
        (lambda _, properties: properties.update(station=46), "46"),
        (lambda response, _: response["features"].clear(), "stations"),
    ],
)
def test_inconsistent_responses_are_rejected(server, corrupt, message):
    server.corrupt = corrupt
    with pytest.raises(datasets.GeoSphereError, match=message):
        fetch(server)


@pytest.mark.parametrize(
    "hours",
    [range(7), range(7 * 24), range(0, 120, 24), range(24, 192, 24), [0, 24, 48, 96, 120, 144], []],
    ids=["7 hours", "hourly", "truncated", "shifted", "missing day", "empty"],
)
def test_response_must_have_one_timestamp_per_requested_day(server, hours):
    def replace_timestamps(response, properties):
        response["timestamps"] = [f"{np.datetime64('2024-08-01T00') + h}:00+00:00" for h in hours]
        for series in properties["parameters"].values():
            series["data"] = [1.0] * len(hours)

    server.corrupt = replace_timestamps
    with pytest.raises(datasets.GeoSphereError, match="7 days from 2024-08-01 to 2024-08-07"):
        fetch(server)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("station", "30,46"), ("parameters", []), ("parameters", "tlmin&end=1")],
        *[("start", "1 August"), ("start", "2025-01-01"), ("url", "make_response.json")],
        ("parameters", [f"p{i}" for i in range(150_000)]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_arguments_are_validated_before_request(server, name, value):
    with pytest.raises(ValueError, match=name):
        fetch(server, **{name: value})
    assert not server.queries


def run_example(server, directory, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", "--url", server.url, "-o", str(directory)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return stop.value.code


def test_example_output_matches_cli(server, run, tmp_path, monkeypatch, capsys):
    assert run_example(server, tmp_path / "python", monkeypatch) == 0
    (query,) = server.queries
    assert (query["station_ids"], query["start"], query["end"]) == (
        "3805",
        "2024-01-01",
        "2024-12-31",
    )
    printed = capsys.readouterr().out
    assert "365 rows" in printed
    assert "1 row, at position 2" in printed
    assert "<svg" in (tmp_path / "python" / "sobolevspace.svg").read_text()

    run("sobolev", "python/sobolevspace_weather.csv", "--x", "tmin", "--y", "tmax", "-o", "native")
    tables = list((tmp_path / "native").glob("*.csv"))
    assert len(tables) == 5
    for table in tables:
        assert table.read_text() == (tmp_path / "python" / table.name).read_text()


def test_example_reports_http_error(server, tmp_path, monkeypatch, capsys):
    server.responses = [(400, {}, b'{"detail": "access is denied"}')]
    assert run_example(server, tmp_path / "out", monkeypatch) == 2
    assert "access is denied" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
