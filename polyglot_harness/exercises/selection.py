"""Which exercises of a set to run."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises.exercise import relative_path
from polyglot_harness.exercises.languages import language_named


@dataclass(frozen=True, kw_only=True)
class Selector:
    languages: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    count: int = -1  # all
    seed: int = 0

    def matches(self, exercise_id: str) -> bool:
        path = relative_path(exercise_id).lower()
        in_language = not self.languages or path.split("/")[0] in self.languages
        # A keyword may also be an id, as the reports print it.
        return in_language and (not self.keywords or any(k in path or k in exercise_id.lower() for k in self.keywords))

    def select(self, ids: Collection[str], having: Collection[str] = ()) -> list[str]:
        """A run that is continued counts first the exercises that it is `having`, whichever release drew them."""
        languages = sorted({exercise_id.split("/")[0].lower() for exercise_id in ids})
        for language in self.languages:
            if language not in languages:
                raise BadInput(f"The set has no language {language}. It has: {', '.join(languages)}.")
        for keyword in self.keywords:
            if not any(map(Selector(languages=self.languages, keywords=(keyword,)).matches, ids)):
                names = {exercise_id.split("/")[1] for exercise_id in ids} - {keyword}
                where = f" in {', '.join(self.languages)}" if self.languages else ""
                raise BadInput(f"No exercise{where} matches the keyword {keyword}.{did_you_mean(keyword, names)}")
        if self.count == 0:
            raise BadInput("--num-tests 0 selects no exercise. Use -1 for all.")
        chosen = self.ordered([exercise_id for exercise_id in ids if self.matches(exercise_id)])
        chosen.sort(key=lambda exercise_id: exercise_id not in having)
        return chosen if self.count < 0 else chosen[: self.count]

    def ordered(self, ids: Collection[str]) -> list[str]:
        """The one seeded order. Every beginning of it holds each language in its share."""
        by_language: dict[str, list[str]] = {}
        # A hash gives the same order in every Python version.
        for exercise_id in sorted(ids, key=lambda id_: hashlib.sha256(f"{self.seed}:{id_}".encode()).digest()):
            by_language.setdefault(exercise_id.partition("/")[0], []).append(exercise_id)
        places = {id_: (rank + 0.5) / len(each) for each in by_language.values() for rank, id_ in enumerate(each)}
        return sorted(places, key=places.__getitem__)


def comma_list(text: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word for part in (text or "").split(",") if (word := part.strip().lower())))


def language_list(text: str | None) -> tuple[str, ...]:
    return tuple(language_named(word).name for word in comma_list(text))
