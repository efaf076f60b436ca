"""One small table, and the X that it stands for."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": rng.normal(size=60).round(2),
        "price": rng.integers(500, 9000, 60),
        "région": rng.choice(["east", "north", "west"], 60),
        "open": rng.choice([False, True], 60),
    }
)
TABLE["y"] = (
    2 * TABLE["size"] + TABLE.price / 2000 + (TABLE.région == "west") - TABLE.open + rng.normal(size=60)
).round(4)
NAMES = ["size", "price", "région=east", "région=north", "région=west", "open=true"]
X = np.column_stack([TABLE[["size", "price"]], pd.get_dummies(TABLE.région), TABLE.open]).astype(float, order="C")
Y = TABLE.y.to_numpy()
CSV = TABLE.to_csv(index=False, lineterminator="\n")


def with_cell(column, row, value):
    table = TABLE.astype(object)
    table.loc[row, column] = value
    return table.to_csv(index=False, lineterminator="\n")


def with_line(number, text):
    lines = CSV.splitlines(keepends=True)
    return "".join([*lines[: number - 1], text + "\n", *lines[number - 1 :]])
