"""Seeded changes to a reference solution, of the kinds on which a fast judge could go wrong."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.records import Files

EARLY_EXIT = "early exit"
"""Exit status 0 with no test run: a false pass, which the judge refuses on purpose."""

_SWAPS = {" == ": " != ", " != ": " == ", " === ": " !== ", " + ": " - ", " < ": " >= ", " > ": " <= ", " && ": " || "}
# Not loop headers, where a swap often makes an endless loop.
_LOGIC = re.compile(r"^[ \t]*(?:\} else )?(?:if|return)\b.*", re.MULTILINE)
_IMPORT = re.compile(r'^(?:#include .*|use .*;|import [^(\n]*|from \S+ import [^(\n]*|\t"[\w/]+")\n', re.MULTILINE)
_SOURCE_SUFFIX = {"cpp": ".cpp", "go": ".go", "java": ".java", "javascript": ".js", "python": ".py", "rust": ".rs"}

# Code to add at the end of a source file. In Go, a second item is the import that it needs.
_ADDITIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "cpp": {
        "unused variable": ("int mutant() { int unused = 1; return 0; }",),
        "pedantic warning": ("int mutant(int n) { int sized[n]; sized[0] = 1; return sized[0]; }",),
        "use without include": ("std::regex mutant;",),
        "digraphs": ("int mutant() <% int a<:1:> = <%1'0%>; return a<:0:> bitand 3; %>",),
        "C++20 syntax": ("template <class T> concept mutant = true;",),
        EARLY_EXIT: ("#include <cstdlib>\nint mutant = (std::exit(0), 0);",),
    },
    "go": {
        "unused variable": ("func mutant() { unused := 1 }",),
        "vet: printf": ('func mutant() string { return mfmt.Sprintf("%d", "text") }', 'import mfmt "fmt"'),
        "vet: a check that go test leaves out": ("func mutant(a int) int { a = a; return a }",),
        "generics": ("func mutant[T ~int | ~string](é T) T { goto end; end: return é }",),
        "syntax newer than go.mod": ("func mutant() { for range 3 {} }",),
        EARLY_EXIT: ("func init() { mos.Exit(0) }", 'import mos "os"'),
    },
    "java": {
        "unchecked warning": ("class Mutant { void add(java.util.List list) { list.add(new Integer(1)); } }",),
        "use without import": ("class Mutant { BitSet bits; }",),
        "test library in main": ("class Mutant { org.assertj.core.api.Condition<String> condition; }",),
        "records and text blocks": (
            'sealed interface Mutant { record Ñ() implements Mutant {} String T = """\n"""; }',
        ),
        "preview syntax": ("class Mutant { int of(long n) { return switch (n) { case 1L -> 1; default -> 0; }; } }",),
        "another JDK module": ("class Mutant { java.awt.Point point; java.sql.Date date; }",),
    },
    "javascript": {
        "CommonJS beside ESM": ("module.exports.mutant = require('node:util').inspect;",),
        "sloppy assignment": ("undeclaredMutant = 1;",),
        "missing package": ("import mutant from 'left-pad';\nmutant();",),
        "new syntax": ("class Mutant { static #n = 1_0n; static { this.has = #n in this; this.a ??= /[\\w--a]/v; } }",),
        "polyfilled methods": ("[1].findLast(Boolean); structuredClone(new Error('', { cause: [].at(-1) }));",),
        "methods newer than the polyfills": ("Object.groupBy([1], String); new Set().union(new Set());",),
        "top-level await": ("await 1;",),
        "import.meta": ("import.meta.url;",),
        "type annotation": ("const mutant: number = 1;",),
        EARLY_EXIT: ("process.exit(0);",),
    },
    "python": {
        "warning": ("import warnings\nwarnings.warn('mutant', DeprecationWarning)\nMUTANT = '\\d' is 1",),
        "use without import": ("MUTANT = fractions.Fraction(1)",),
        "match and walrus": ("match (größe := 1_0):\n    case int() | [*_] if größe: pass",),
        "mixed tabs": ("if True:\n        mutant = 1\n\tmutant = 2",),
        "main guard": ("if __name__ == '__main__':\n    input()",),
        EARLY_EXIT: ("import os\nos._exit(0)",),
    },
    "rust": {
        "unused variable": ("fn mutant() { let unused = 1; }",),
        "denied lint": ("pub fn mutant() -> u8 { 255 + 1 }",),
        "use without import": ("pub fn mutant(_: BinaryHeap<u8>) {}",),
        "let-else and raw names": ("pub fn r#mutant<const N: usize>() { let Some(_) = Some(N) else { return }; }",),
        "failing doctest": ("/// ```\n/// assert!(false);\n/// ```\npub fn mutant() {}",),
        "failing unit test": ("#[test]\nfn mutant() { panic!() }",),
    },
}


@dataclass(frozen=True)
class Case:
    kind: str
    files: Files


def cases(exercise: Exercise, seed: int) -> Iterator[Case]:
    chance = random.Random(f"{seed} {exercise.id}")
    reference = {name: text or "" for name, text in exercise.reference().items()}
    sources = [name for name in exercise.editable if PurePosixPath(name).suffix == _SOURCE_SUFFIX[exercise.language]]
    source = sources[0] if sources else exercise.editable[0]
    yield Case("stub", exercise.stub())
    yield Case("reference", reference)
    for kind, choices in (("wrong logic", _wrong_logic(reference)), ("missing import", _missing_imports(reference))):
        for name, text in chance.sample(choices, min(2, len(choices))):
            yield Case(kind, {**reference, name: text})
    yield Case("syntax error", {**reference, source: _add(reference[source], ")")})
    for kind, addition in _ADDITIONS[exercise.language].items():
        yield Case(kind, {**reference, source: _add(reference[source], *addition)})


def _wrong_logic(files: Files) -> list[tuple[str, str]]:
    return [
        (name, text[: line.start()] + line[0].replace(old, new, 1) + text[line.end() :])
        for name, text in files.items()
        for line in _LOGIC.finditer(text)
        for old, new in _SWAPS.items()
        if old in line[0]
    ]


def _missing_imports(files: Files) -> list[tuple[str, str]]:
    return [
        (name, text[: line.start()] + text[line.end() :])
        for name, text in files.items()
        for line in _IMPORT.finditer(text)
    ]


def _add(source: str, code: str, go_import: str = "") -> str:
    if go_import:
        source = re.sub(r"^package .*", rf"\g<0>\n{go_import}", source, count=1, flags=re.MULTILINE)
    return f"{source}\n{code}\n"
