"""The page on the method, which is the same in a report and in the manual."""

from experiments.harness import study

_STUDIES = f"""# The method

## Explore, freeze, confirm

A study chooses its families, ranges and rules on pilot seeds, commits them, and then runs once on seeds that nothing
has used. The pilots' results were known when the rules were set, so the confirmation guards against luck in the seeds,
and not against selection bias in the choice of MDP families. A rule changed afterwards makes a new study: see
`experiments/harness/study.py`.

{study.EARLIER}
"""
_VERDICTS = """## How a verdict is reached

The paper proves upper bounds that hide constants and logarithms. An experiment can neither prove nor refute them. It
can show a rate, or a ratio that levels off, on the models and sizes tried.

Each check compares a 95% interval with a rule. The rule **holds** if the whole interval meets it, **breaks** if none of
it does, and is otherwise **unclear**. Each claim's page gives the reasons for its limits.

| Kind | What is judged | If every check holds | If one breaks |
| --- | --- | --- | --- |
| rate | A slope, less the known logarithm, between two limits | rate seen | misses the rate at these sizes |
| bound | The ratio of regret to the bound, which must level off | not exceeded | exceeds the rule at these sizes |
| probability | A share of runs, against delta | holds | fails |
| identity | An identity or a description: no evidence on regret or the bracket | checked, or measured | fails |

Some claims have checks of two kinds, and are counted under the main one. The theorems hold with probability 1 - delta,
so regret is judged by its 95% quantile over seeds as well as by its mean. A quantile's slope has 1.5 times the margin,
since it is noisier, and also moves as the runs concentrate.

| Role of a check | What it does to the verdict |
| --- | --- |
| claim | If one is unclear and none breaks, there is no verdict: it **straddles the limit**. |
| control | It must break its rule. Otherwise a pass becomes no verdict: the **control did not fail**. |
| premise | It must hold. Otherwise there is no verdict: a **premise failed**. |
| rival | Nothing. It shows whether another agent, or EULER without its correction, passes the same rule. |
| as printed | A misprinted form of the claim, with a verdict of its own. |
| context | Nothing. It is reported and not judged. |

Most controls are near misses made on purpose: EULER itself, with its bonus multiplied by a small power of the swept
parameter. Controls and rivals run only at the two ends of the range that is judged, and are judged by their means. A
rival has half the seeds. It is tested only against the rules that its page lists, at the same K as EULER, so one that
fails may pass in longer runs.

On one model regret flattens, so every rate is a worst case over gaps. Trial seeds search a coarse grid of gaps and then
one four times as fine, and the worst gap is measured again on fresh seeds. The quantile is taken at that same gap.
Intervals cover the seeds alone. They leave out the search, which can miss the peak by a few percent, and curvature and
leaping, for which each page has the slopes between neighbours and the ends repeated at a third of the leap. They are
not widened for the number of checks. In figures, bands are 95% intervals for the mean, and a sloping grey line has the
predicted slope at a height that means nothing.

EULER has the constants of Algorithm 1, with delta = 0.05, the cap H - t + 1 and L = ln(28 S A T / delta). On the fork,
one random step leads to a state that pays or one that does not. On the single goal, a walk of many steps does.
"No correction" is EULER without its correction term. "ORLC" has its simple bonus unless a page says otherwise. Its
lower-order term is much larger than that of its tight bonus, so a rule that it fails is not one that both forms fail:
the study of onset runs both.
"""
_FILES = """## The output folder

| In the folder | Contents |
| --- | --- |
| `report.md` | The verdicts, on one page |
| `pages/` | A page for each experiment, with all its figures, and this one |
| `claims.json` | The same as data: `settings`, `claims` and `studies` (an entry each), `not_run`; `format_version` 1 |
| `figures/` | PNG and PDF |
| `runs/` | Each finished simulation, under a hash of its agents, models, seeds, options and the package's code |

| Field of an entry | Values |
| --- | --- |
| `kind` | `"rate"`, `"bound"`, `"probability"` or `"identity"`; null for a study |
| `verdict` | `"supported"`, `"contradicted"`, `"too noisy to say"` (no verdict, for any reason), `"crashed"`, or null |
| `reason`, `conclusion` | Why there is no verdict, or null; and the verdict in the pages' words |
| `control` | `what` it was and its `outcome`, which is `"breaks"` if it failed as it must; null for an identity |
| `rivals` | Each rival's outcome: `"holds"`, `"breaks"` or `"unclear"` |
| `corollary_of`, `study` | The claim that it restates, or null; and the study whose rules judged it |

Run the command again to resume, or to add claims to the report. It gives the same numbers on the same kind of device.
A folder whose report was made with other settings or code is refused, unless `--overwrite` is given. A report of study
1 is copied to `study-1/` in its folder, and its entries stay, marked, until they are run again. An experiment that
crashes is named in the report and the others go on. The exit status is then 1; it is 2 for bad input and 130 after
Ctrl-C. A claim that fails is a finding, and leaves it 0.
"""
BLOCKS = (_STUDIES, _VERDICTS, _FILES)
