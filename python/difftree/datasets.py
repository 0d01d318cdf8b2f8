"""Download example data sets."""

from __future__ import annotations

import datetime
import json
import math
import re
import time
import urllib.parse
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["GEOSPHERE_URL", "GeoSphereError", "fetch_geosphere"]

GEOSPHERE_URL = "https://dataset.api.hub.geosphere.at/v1/station/historical/klima-v2-1d"

_MAX_VALUE_COUNT = 1_000_000  # The service's limit on parameters times days.
_MAX_RESPONSE_BYTES = 128 << 20
_MAX_ATTEMPT_COUNT = 4
_MAX_RETRY_DELAY_SECONDS = 10.0  # Covers the rate limit per second, but not the hourly one.


class GeoSphereError(OSError):
    """The service is unreachable, rejected the request, or returned an invalid response."""


def _as_day(value: Any, name: str) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(str(value)).date()
    except ValueError:
        raise ValueError(f"{name} must be a date such as '2024-01-31', not {value!r}") from None


def _as_names(parameters: str | Iterable[str]) -> list[str]:
    items = parameters.split(",") if isinstance(parameters, str) else parameters
    names = list(dict.fromkeys(str(name).strip() for name in items))
    if not names or "date" in names or not all(re.fullmatch(r"\w+", name) for name in names):
        raise ValueError(f"parameters must be names such as 'tlmin', not {parameters!r}")
    return names


def _extract_error_detail(body: bytes) -> str:
    """The `detail` of an error response, or else the start of its text."""
    text = body.decode(errors="replace")
    try:
        return f"{json.loads(text)['detail']!r:.500}"
    except (ValueError, LookupError, TypeError, RecursionError):
        return f"{text.strip()!r:.500}"


def _get_retry_delay(headers: Any) -> float:
    try:
        seconds = float(headers.get("ratelimit-reset", 1))
    except ValueError:
        return 1.0
    return seconds if seconds >= 0 else 1.0


def _send_request(url: str, timeout: float) -> tuple[int, Any, bytes]:
    """The status, headers and body of the response."""
    # These are slow to import, and most programs never download anything.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        try:
            response = urlopen(url, timeout=timeout)
        except HTTPError as http_error:
            response = http_error
        with response:
            return response.status, response.headers, response.read(_MAX_RESPONSE_BYTES + 1)
    except (OSError, HTTPException) as error:
        raise GeoSphereError(f"cannot download {url}: {error}") from error


def _download(url: str, timeout: float) -> bytes:
    status, headers, body = _send_request(url, timeout)
    for _ in range(_MAX_ATTEMPT_COUNT - 1):
        if status != 429 or _get_retry_delay(headers) > _MAX_RETRY_DELAY_SECONDS:
            break
        time.sleep(_get_retry_delay(headers))
        status, headers, body = _send_request(url, timeout)
    if status == 429:
        raise GeoSphereError(
            "GeoSphere's limit on requests is reached (HTTP 429); "
            f"try again in {_get_retry_delay(headers):g} s"
        )
    if status != 200:
        raise GeoSphereError(f"GeoSphere answered HTTP {status}: {_extract_error_detail(body)}")
    if len(body) > _MAX_RESPONSE_BYTES:
        raise GeoSphereError(f"GeoSphere's response is longer than {_MAX_RESPONSE_BYTES} bytes")
    return body


def _as_value(value: Any) -> float:
    if value is None:
        return math.nan
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"{value!r:.50} is not a number")
    return float(value)


def _check_days(days: list[datetime.date], first: datetime.date, last: datetime.date) -> None:
    day_count = (last - first).days + 1
    if days != [first + datetime.timedelta(offset) for offset in range(day_count)]:
        extent = f" from {days[0]} to {days[-1]}" if days else ""
        raise ValueError(
            f"it has {len(days)} timestamps{extent}, but one for each of the {day_count} days "
            f"from {first} to {last} is expected"
        )


def _parse_columns(
    response: Any, station: int, names: list[str], first: datetime.date, last: datetime.date
) -> dict[str, NDArray[Any]]:
    days = [datetime.date.fromisoformat(stamp[:10]) for stamp in response["timestamps"]]
    _check_days(days, first, last)
    columns: dict[str, NDArray[Any]] = {"date": np.array(days, dtype="datetime64[D]")}
    stations = [feature["properties"]["station"] for feature in response["features"]]
    if stations != [station]:
        raise ValueError(f"it is for the stations {stations!r:.100}, not for {station}")
    series = response["features"][0]["properties"]["parameters"]
    by_name = {name.lower(): entry for name, entry in series.items()}
    for name in names:
        values = by_name[name.lower()]["data"]
        if len(values) != len(days):
            raise ValueError(f"it has {len(values)} values of {name!r} for {len(days)} days")
        columns[name] = np.array([_as_value(value) for value in values])
    return columns


def fetch_geosphere(
    station: int,
    parameters: str | Iterable[str],
    start: str | datetime.date,
    end: str | datetime.date,
    *,
    url: str = GEOSPHERE_URL,
    timeout: float = 120.0,
) -> dict[str, NDArray[Any]]:
    """Daily climate records of one station of GeoSphere Austria (CC BY 4.0; credit them).

    Parameters
    ----------
    station : int
        Such as 3805, for Krems.
    parameters : str or sequence of str
        Such as ["tlmin", "tlmax"], the day's lowest and highest air temperature.
    start, end : str or date
        The first and the last day.
    url : str
        The URL of the data set.
    timeout : float
        The socket timeout, in seconds.

    Returns
    -------
    dict
        "date" and each parameter, as arrays of shape (days,), ready for `pandas.DataFrame`.
        A missing value is NaN. Codes stay as they are, such as -1 in "rr".
    """
    if not re.fullmatch(r"[0-9]+", str(station)):
        raise ValueError(f"station must be one station's number, not {station!r}")
    names, first, last = _as_names(parameters), _as_day(start, "start"), _as_day(end, "end")
    if first > last:
        raise ValueError(f"start, {first}, is after end, {last}")
    size = len(names) * ((last - first).days + 1)
    if size > _MAX_VALUE_COUNT:
        raise ValueError(
            f"parameters times days is {size:,}; GeoSphere's limit is {_MAX_VALUE_COUNT:,}"
        )
    if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
        raise ValueError(f"url must start with https:// or http://, not {url!r}")
    query = {"parameters": ",".join(names), "station_ids": station, "start": first, "end": last}
    body = _download(f"{url}?{urllib.parse.urlencode(query, safe=',')}", timeout)
    try:
        return _parse_columns(json.loads(body), int(station), names, first, last)
    except KeyError as error:
        raise GeoSphereError(f"GeoSphere's response is not usable: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise GeoSphereError(f"GeoSphere's response is not usable: {error}") from None
