"""Runs medspaCy's target matcher, ConText and sectionizer. It imports nothing of Tocsin's, so any Python can run it.

Standard input is JSON: `patterns`, the regular expressions of each condition, and `sentences`, pairs of a condition
and a text. The last line of standard output is a JSON array of whether each text affirms its condition.
"""

import json
import sys
from typing import Any

_MATCHER = "medspacy_target_matcher"


def _is_affirmed(entity: Any) -> bool:
    return not (entity._.is_negated or entity._.is_historical or entity._.is_hypothetical or entity._.is_family)


def main() -> None:
    import medspacy
    from medspacy.ner import TargetRule

    request = json.load(sys.stdin)
    pipeline = medspacy.load(medspacy_enable=["medspacy_pyrush", _MATCHER, "medspacy_context", "medspacy_sectionizer"])
    predictions = [False] * len(request["sentences"])
    # Entities cannot overlap, and one term can name two conditions, so each condition has its own matcher.
    for condition, patterns in request["patterns"].items():
        matcher = pipeline.replace_pipe(_MATCHER, _MATCHER)
        matcher.add([TargetRule(condition, condition, pattern=pattern) for pattern in patterns])
        for index, (sentence_condition, text) in enumerate(request["sentences"]):
            if sentence_condition == condition:
                predictions[index] = any(map(_is_affirmed, pipeline(text).ents))
    print(json.dumps(predictions))


if __name__ == "__main__":
    main()
