"""The table for a paper, and its Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean

from dfpipe.detector.pages.formats import MISSING, count, figure
from dfpipe.detector.report.figures import seed_spread
from dfpipe.detector.report.names import shared_start
from dfpipe.detector.report.results import RunFigures, SplitResult, Table
from dfpipe.terminal import printable

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&~$]")
# Braces keep a bracket or a star at the start of a row from being read as part of the \\ before it.
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "`": r"\textasciigrave{}"}
)


def make_table(splits: Mapping[str, SplitResult], families: list[list[str]], caveats: Sequence[str]) -> Table:
    """A row for each run or file, and after the last of each family of seeds one with their spread."""
    figures = {name: [it.runs[name] for it in splits.values()] for name in next(iter(splits.values())).runs}
    aucs = {name: [it.auc for it in own] for name, own in figures.items()}
    has_mean = sum(it.is_test for it in splits.values()) > 1
    if has_mean:
        for row in aucs.values():
            tests = [auc for auc, it in zip(row, splits.values(), strict=True) if it.is_test]
            row.append(None if None in tests else fmean(auc or 0 for auc in tests))
    rows = []
    for name, own in figures.items():
        cells = [_cell(it, split) for it, split in zip(own, splits.values(), strict=True)]
        rows.append(
            [name + " *" * (not own[0].leaks_checked), *cells, *map(figure, aucs[name][len(cells) :])]
        )
        for family in (it for it in families if it[-1] == name):
            spreads = (
                seed_spread(family, column) for column in zip(*map(aucs.__getitem__, family), strict=True)
            )
            cells = [f"{it.auc_mean:.3f} ± {it.auc_std:.3f}" if it else MISSING for it in spreads]
            rows.append([f"{_family_name(family)} ({len(family)} seeds)", *cells])

    scored = ", ".join(f"{it.videos:,} of {it.listed:,} for {key}" for key, it in splits.items())
    notes = [f"Videos scored, of those listed: {scored}."]
    if seen := [key for key, it in splits.items() if not it.is_test]:
        notes.append(
            f"Not a test{', and not in the mean' * has_mean}, since a run has seen its videos: "
            f"{', '.join(seen)}."
        )
    if not all(own[0].leaks_checked for own in figures.values()):
        notes.append(
            "* Another tool's scores, not checked for leaks: that tool may have been trained on these videos."
        )
    caption = "AUC by video" + ", with the mean ± standard deviation over seeds" * bool(families) + "."
    return Table(caption, ["Run", *splits, *["Mean"] * has_mean], rows, [*notes, *caveats])


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text))

    header, *rows = ("| " + " | ".join(map(escaped, row)) + " |" for row in [table.header, *table.rows])
    rule = "|:---|" + "---:|" * (len(table.header) - 1)
    # On one line with the caption, no note can start a heading or a list.
    return "\n".join([header, rule, *rows, "", escaped(" ".join([table.caption, *table.notes]))]) + "\n"


def as_latex(table: Table) -> str:
    """It needs no package."""

    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX_SIGNS))

    header, *rows = ("    " + " & ".join(map(escaped, row)) + r" \\" for row in [table.header, *table.rows])
    rule = r"    \hline"
    lines = [
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{escaped(' '.join([table.caption, *table.notes]))}}}",
        rf"  \begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *[rule, header, rule, *rows, rule],
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _cell(figures: RunFigures, split: SplitResult) -> str:
    """A figure that rests on fewer videos than the rest of its column says so."""
    scored = figures.reals + figures.fakes
    is_fewer = figures.auc is not None and scored < split.counts["real"].scored + split.counts["fake"].scored
    return figure(figures.auc) + f" ({count(scored, 'video')})" * is_fewer


def _family_name(names: list[str]) -> str:
    """What the names share, such as net for net-1 and net-2."""
    words = shared_start([re.findall(r"\d+|[^\W\d_]+|.", name) for name in names])
    return re.sub(r"([\W_]+(seed|s))?[\W_]*$", "", "".join(words)) or ", ".join(names)
