"""CUE's rule: an answer is right if its ROUGE-L is above 0.7, or if a judge model says so."""

import pandas as pd

from bcare.experiment import stages
from bcare.experiment.study import Ask, Stage, Study
from bcare.inference.calls import Reply
from bcare.qa import answering, prompts, scores

PART = "cue_rule"
JUDGE = "google/flan-t5-base"
ROUGE_ABOVE = 0.7
# This judge ranks answers well but seldom says yes. Its cut was chosen on training questions.
_YES_ABOVE = {JUDGE: 0.3}
_PLACEHOLDER = prompts.judgement("{question}", ["{reference}", "{alias}"], "{answer}")


def rules(table: pd.DataFrame, judge: str = JUDGE) -> pd.DataFrame:
    """Whether each part of the rule, and the whole, accepts each row's `rouge` and `p_right`."""
    rouge, p_right = table.reindex(columns=["rouge", "p_right"]).to_numpy(dtype=float).T
    close, judged = rouge > ROUGE_ABOVE, p_right > _YES_ABOVE.get(judge, 0.5)
    return pd.DataFrame({"ROUGE-L": close, "Judge": judged, "Either": close | judged}, table.index)


def verdicts(study: Study, model: str, judge: str = JUDGE) -> Stage:
    """The stage that gives the judge's `p_right` for a model's greedy answers.

    It is NaN where the judge is not needed: ROUGE-L accepts the answer, or the answer is empty.
    """

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        requests = list(map(prompts.answer, questions["text"]))
        replies = study.generated(answering.answers(model), questions, requests)
        said = ["" if "failure" in reply else answering.read(reply)[0].text for reply in replies]
        rows = list(zip(questions["text"], questions["references"], said, strict=True))
        close = [scores.rouge_l(answer, references) > ROUGE_ABOVE for _, references, answer in rows]
        judged = ask(
            [
                [prompts.judgement(*row)] if row[-1] and not is_close else []
                for row, is_close in zip(rows, close, strict=True)
            ]
        )

        def score(i: int, found: list[Reply]) -> answering.Found:
            return {"p_right": answering.first_option(found[1]) if judged[i] else float("nan")}

        return answering.table([[a, *b] for a, b in zip(replies, judged, strict=True)], score)

    recipe = answering.about(model, prompts.answer("{question}")) | stages.describe([_PLACEHOLDER])
    recipe |= {"rouge_above": ROUGE_ABOVE, "aliases": prompts.ALIASES}
    return Stage("qa_verdicts", 1, judge, lambda dataset: recipe, compute)


def on_judged(judge: str = JUDGE) -> Stage:
    """The stage that gives `rouge`, and the judge's `p_right`, for answers that people judged."""

    def compute(answers: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        rows = list(answers[["text", "references", "answer"]].itertuples(index=False, name=None))
        replies = ask([[prompts.judgement(*row)] for row in rows])
        table = answering.table(replies, lambda i, x: {"p_right": answering.first_option(x[0])})
        return table.assign(rouge=[round(scores.rouge_l(said, gold), 5) for _, gold, said in rows])

    recipe = stages.describe([_PLACEHOLDER]) | {"aliases": prompts.ALIASES}
    return Stage("qa_rule", 1, judge, lambda dataset: recipe, compute)
