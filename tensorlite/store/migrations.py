"""What earlier versions stored, as this one would have stored it. Each is applied where its file is opened.

`database` has the migrations of the tables.
"""

import re
from collections.abc import Mapping
from typing import Any

from tensorlite.choices import family, with_option


def current_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those without `auto` chose nothing from the data, and scaled each image by itself, as EMNIST's still are.

    Without `split_seed`, the seed picked the split, shards were independent, and Bulyan scored its rows for each pick.
    Without `batch_patience`, a batch grew from the first step.
    """
    if (
        saved
        and "auto" not in saved
        and (saved.get("limit") or not re.search("emnist|^drawn$", str(saved.get("data"))))
    ):
        saved = {**saved, "auto": str(saved.get("model")).endswith(".py"), "normalise": "each"}
    if saved.get("adaptive_batch"):
        saved = {"batch_patience": 0, **saved}
    if not saved or "split_seed" in saved:
        return dict(saved)
    usual = round(saved.get("batch_size", 64) / 16 / saved.get("ensemble", 1))
    pinned = {
        "split_seed": saved.get("seed", 0),
        "shards": saved.get("shards") or max(1, min(32, usual, saved.get("clients") or 32)),
    }
    if family(rule := str(saved.get("aggregator"))) == "bulyan":
        pinned["aggregator"] = with_option(rule, "rescore", "true")
    return {**saved, **pinned}


def current_facts(facts: dict[str, Any]) -> dict[str, Any]:
    """Those of a state. A run that does not say how pictures are prepared set its test images aside by class."""
    preprocessing = facts.get("preprocessing", {})
    if facts.get("fingerprint") and "pictures" not in preprocessing and preprocessing.get("normalise") != "none":
        facts = facts | {"preprocessing": preprocessing | {"split_by": "class"}}
    return facts | {"config": current_settings(facts.get("config", {}))}
