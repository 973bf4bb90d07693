"""Bring a block's outline and corners into the one form that is stored, or find that they are a plain box."""

import math
from typing import NamedTuple

from ocr_data.sources.document import Box, Polygons
from ocr_schema.images import Points, straightened_size


class Shape(NamedTuple):
    polygons: Polygons | None
    angle: int | None
    repairs: tuple[str, ...]


def normalised_shape(outline: Points | None, corners: Points | None, box: Box, angle: int | None) -> Shape | None:
    """Take pixels of the upright page. Return None if the shape holds none of them."""
    repairs: tuple[str, ...] = ()
    if corners is not None:
        corners = tuple((round(x, 2), round(y, 2)) for x, y in corners)
        if not _has_area_in(box, corners):
            return None
        if not _is_convex_and_clockwise(corners):
            ordered = _started_at(_clockwise(corners), angle or 0)
            if _is_convex_and_clockwise(ordered):
                corners, repairs = ordered, ("corners_reordered",)
            else:  # no perspective makes a rectangle of it
                outline, corners, repairs = outline or corners, None, ("corners_not_convex",)
    if corners is not None:
        if angle:
            corners = _started_at(corners, angle)
        else:
            angle = _quarter_turn(corners) or angle
        if min(straightened_size(corners)) < 1:
            return None
        corners = None if _fills(box, _in_whole_pixels(corners)) else corners
    if outline is not None:
        outline = _in_whole_pixels(outline)
        if not _has_area_in(box, outline):
            return None
        outline = None if _fills(box, outline) else outline
    return Shape(Polygons(outline, corners) if outline or corners else None, angle, repairs)


def _quarter_turn(corners: Points) -> int:
    """Return how far the text is turned clockwise, to the nearest 90 degrees."""
    return round(_direction(corners) / 90) % 4 * 90


def _direction(corners: Points) -> float:
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = corners
    return math.degrees(math.atan2(y1 - y0 + y2 - y3, x1 - x0 + x2 - x3))


def _started_at(corners: Points, angle: int) -> Points:
    starts = (corners[at:] + corners[:at] for at in range(4))
    return min(starts, key=lambda start: abs((_direction(start) - angle + 180) % 360 - 180))


def _clockwise(corners: Points) -> Points:
    middle_x, middle_y = (sum(values) / 4 for values in zip(*corners, strict=True))
    return tuple(sorted(corners, key=lambda point: math.atan2(point[1] - middle_y, point[0] - middle_x)))


def _in_whole_pixels(points: Points) -> Points:
    return tuple((float(round(x)), float(round(y))) for x, y in points)


def _area(first: tuple[float, float], second: tuple[float, float], third: tuple[float, float]) -> float:
    """Of a triangle. It is negative if the points go anticlockwise on the page."""
    return ((second[0] - first[0]) * (third[1] - first[1]) - (second[1] - first[1]) * (third[0] - first[0])) / 2


def _triangles(points: Points) -> list[float]:
    return [_area(points[0], points[at - 1], points[at]) for at in range(2, len(points))]


def _is_convex_and_clockwise(corners: Points) -> bool:
    return all(_area(corners[at - 2], corners[at - 1], corners[at]) > 0.1 for at in range(4))


def bounds(points: Points) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _has_area_in(box: Box, points: Points) -> bool:
    if sum(map(abs, _triangles(points))) < 1:
        return False
    x0, y0, x1, y1 = bounds(points)
    return x0 < box[2] and y0 < box[3] and x1 > box[0] and y1 > box[1]


def _fills(box: Box, points: Points) -> bool:
    """Tell whether the points go round an upright rectangle that holds all of the box."""
    x0, y0, x1, y1 = bounds(points)
    left, top, right, bottom = map(round, box)
    holds_the_box = x0 <= left and y0 <= top and x1 >= right and y1 >= bottom
    return holds_the_box and abs(sum(_triangles(points))) == (x1 - x0) * (y1 - y0)
