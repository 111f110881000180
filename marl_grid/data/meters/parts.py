"""Make one series of each meter's channels: add up its parts, and subtract its export."""

import numpy as np

from marl_grid.data.meters.meter_days import MeterDays

USUAL = 0.75  # the share of a meter's intervals that shows how many parts it records at once


def add_channels(days: MeterDays) -> None:
    width, pages = len(days.data.channels), len(days.timeline.day)
    sign = np.array([channel.sign for channel in days.data.channels])
    keys, end = [], 0
    for series, rows in days.chunks(width):
        own = np.diff(days.first[series.start : series.stop + 1])
        meter, channel = np.divmod(np.repeat(np.arange(series.start, series.stop), own), width)
        key, day = np.unique(meter * pages + days.page[rows], return_inverse=True)
        values = np.full((width, len(key), days.slots), np.nan)
        listed = np.zeros((width, len(key)), bool)
        values[channel, day], listed[channel, day] = days.values[rows], True
        count = (~np.isnan(values)).sum(axis=0)
        if days.data.options.unit == "V":  # the mean of the phases that are connected
            total = np.nansum(values, axis=0) / np.where(count, count, np.nan)
        else:
            meter = np.unique(key // pages, return_inverse=True)[1]
            total = _sum(values[sign > 0], listed[sign > 0], meter)
            if (sign < 0).any():  # some files write export as a negative number
                export = -_sum(np.abs(values[sign < 0]), listed[sign < 0], meter)
                both = [listed[sign > 0].any(axis=0), listed[sign < 0].any(axis=0)]
                total = _sum(np.array([total, export]), np.array(both), meter, main=0)
        days.data.left_out["incomplete"] += int(((count > 0) & np.isnan(total)).sum())
        days.values[end : end + len(key)] = total  # over rows that are done with
        keys.append(key)
        end += len(key)
    days.values = days.values[:end]
    days.index_rows(np.concatenate([np.empty(0, int), *keys]), len(days.data.ids))


def _sum(
    values: np.ndarray, listed: np.ndarray, meter: np.ndarray, main: int | None = None
) -> np.ndarray:
    """Over (parts, days, slots). `listed` says which parts have a row on each day.

    Tariffs take turns, so there a blank is zero. Phases run together, so there it is a gap. The
    two are told apart by how many parts the meter usually has a value for.
    """
    count = (~np.isnan(values)).sum(axis=0)
    having = [np.bincount(meter, (count > n).sum(axis=1)) for n in range(len(values))]
    usual = (np.array(having) >= USUAL * having[0]).sum(axis=0)[meter]
    # A circuit or a solar roof may come and go, but a day without the main part is unknown.
    largest = np.argmax([np.bincount(meter, np.nansum(part, axis=1)) for part in values], axis=0)
    has_main = listed[largest[meter] if main is None else main, np.arange(len(meter))]
    needed = np.where(has_main, np.minimum(usual, listed.sum(axis=0)), usual)
    return np.where(count >= np.maximum(needed, 1)[:, None], np.nansum(values, axis=0), np.nan)
