"""How a verification looks: each failure with its line, then what was and was not tried."""

from typing import TYPE_CHECKING

from workbench.ui.views import findings, html
from workbench.ui.views.html import Html, tag

if TYPE_CHECKING:
    from workbench.tools.verify.result import Failure, Verification

_MAX_SHOWN = 3


def verification_card(result: "Verification") -> Html:
    shown = result.failures[:_MAX_SHOWN]
    body = [part for failure in shown for part in _failure(failure, failure is shown[0])]
    if rest := len(result.failures) - len(shown):
        body.append(html.note(f"{rest} more are in .failures, and print() shows them all."))
    body += [html.note(note, tone="warning") for note in result.notes]
    body += [html.note(f"{f._heading()}. {f.message}", tone="warning") for f in result.warnings]
    if result.ok:
        body.append(html.muted(f"Passed with {'; '.join(result.varied)}."))
    is_clean = result.ok and not (result.failures or result.notes or result.warnings)
    return html.card(
        result.name,
        *body,
        subtitle=f"run under the checker, and on {result._device}" * bool(result._device),
        status=result._summary(),
        tone="error" if result._has_errors else "ok" if is_clean else "warning",
        styles=("findings.css",) if shown and shown[0].findings else (),
    )


def _failure(failure: "Failure", in_full: bool) -> list[Html]:
    """In full, the checker's findings come with the source and a picture."""
    heading = tag("b", f"{failure.severity.capitalize()} on {failure.inputs}")
    report = failure._report if in_full else None
    reason = None if report and not report.ok else html.join(["\n", failure.reason])
    repeat = tag("div", html.muted("Repeat it: ", element="span"), tag("code", failure.repeat))
    details = findings.details(report) if report else []
    return [html.note(heading, reason, tone=failure.severity), *details, repeat]
