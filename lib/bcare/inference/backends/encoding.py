"""Prompts and answer options as token ids."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from bcare.errors import UserError
from bcare.inference.backends.checkpoints import Checkpoint, pinned
from bcare.inference.calls import Prompt

_SLOT = "\x00"
# Some templates write today's date, which would change results from one day to the next.
_TODAY = date(2026, 1, 1)


def as_text(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """The texts, with a space put into whatever would act as a control token, such as [SEP]."""
    added = map(str, tokenizer.added_tokens_decoder.values())
    control = [token for token in added if token.startswith(("<", "["))]

    def defused(text: str) -> str:
        normal = unicodedata.normalize("NFKC", text)  # as many tokenizers read it
        if "<" not in normal and "[" not in normal:
            return text
        if any(normal.count(token) > text.count(token) for token in control):
            text = normal
        for token in control:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text

    return list(map(defused, texts))


def _framing(tokenizer: Any) -> tuple[str, str, list[str]]:
    """What a chat template puts before a message and before its answer, and the `corrections`."""
    # Only the user role is asked in, since some templates refuse a system message.
    turns = [{"role": role, "content": _SLOT} for role in ("user", "assistant")]

    def page(count: int, **options: Any) -> list[str]:
        options |= {"tokenize": False, "add_generation_prompt": count == 1}
        return str(tokenizer.apply_chat_template(turns[:count], **options)).split(_SLOT)

    template = tokenizer.get_chat_template()
    dated = re.sub(
        r"strftime_now\((['\"])(.*?)\1\)", lambda x: repr(format(_TODAY, x[2])), template
    )
    fixed = {"enable_thinking": False, "chat_template": dated}
    (head, asked), (_, answered, *_) = page(1, **fixed), page(2, **fixed)
    # A whole answer shows what comes before its first word: a space, or reasoning that is over.
    tail = asked if asked.startswith(answered) and "<think>" not in asked[-9:] else answered
    is_new = [head, tail] != page(1) or not tail.endswith(("\n", " "))
    return head, tail, ["template"] if is_new or dated != template else []


class Encoder:
    """Wraps a prompt in a model's chat template, if it has one, and fits it to the context.

    `corrections` names what sets its ids apart from the wrong ones that earlier releases made.
    """

    def __init__(self, tokenizer: Any, causal: bool, context: int) -> None:
        self.tokenizer, self.causal, self.context = tokenizer, causal, context
        self.chat = causal and tokenizer.chat_template is not None
        framing = _framing(tokenizer) if self.chat else ("", "\n", [])
        self._head, self._tail, self.corrections = framing
        # Some tokenizers split a run of line ends differently once a word follows it.
        ending = self._ids(self._tail)
        self._loose = " " if self._ids(self._tail + "A")[: len(ending)] == ending else " \n"

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _closing(self, prompt: Prompt) -> tuple[str, str]:
        """What follows the message, and the gap after that, which is a part of the answer."""
        if not self.causal:
            return "", ""
        closing = self._tail + prompt.lead
        anchor = closing.rstrip(self._loose)
        needs_space = anchor == closing and prompt.lead and not closing.endswith("\n")
        return anchor, " " if needs_space else closing[len(anchor) :]

    def _uncut(self, prompts: Sequence[Prompt]) -> list[list[Any]]:
        messages = as_text(self.tokenizer, [each.message for each in prompts])
        closings = [self._closing(each)[0] for each in prompts]
        pages = [self._head + a + b for a, b in zip(messages, closings, strict=True)]
        # A template has its own start token.
        return self.tokenizer(pages, add_special_tokens=not self.chat, verbose=False)["input_ids"]

    def prompts(self, prompts: Sequence[Prompt], room: int) -> list[tuple[list[int], bool]]:
        """Each prompt's ids, with `room` left for the answer, and whether its text was cut."""
        limit, found = self.context - (room if self.causal else 0), []
        for prompt, ids in zip(prompts, self._uncut(prompts), strict=True):
            is_cut = len(ids) > limit
            while len(ids) > limit:
                if not prompt.text:
                    raise UserError(
                        f"The prompt takes {len(ids):,} tokens without its text, and the model has "
                        f"room for {limit:,}: shorten the target or the instructions."
                    )
                kept = max(0.0, 1 - (len(ids) - limit) / max(len(self._ids(prompt.text)), 1))
                prompt = replace(prompt, text=prompt.text[: int(len(prompt.text) * kept)])
                (ids,) = self._uncut([prompt])
            found.append((ids, is_cut))
        return found

    def options(self, prompt: Prompt, options: tuple[str, ...]) -> list[list[int]]:
        """Each option's ids as the continuation of this prompt."""
        anchor, gap = self._closing(prompt)
        # Alone, an option would be tokenized as the start of a text, which can differ.
        return [self._ids(anchor + gap + option)[len(self._ids(anchor)) :] for option in options]

    def pairs(self, prompts: Sequence[Prompt], **options: Any) -> Any:
        """Each message with its lead, for a classifier of pairs. The longer side is cut to fit."""
        texts = as_text(self.tokenizer, [each.message for each in prompts])
        leads = as_text(self.tokenizer, [each.lead for each in prompts])
        return self.tokenizer(texts, leads, truncation=True, max_length=self.context, **options)


@functools.cache
def encoder(checkpoint: Checkpoint) -> Encoder:
    """A checkpoint's `Encoder`."""
    whole = checkpoint.load("AutoConfig")
    config = whole.get_text_config()
    # Mistral's larger vocabulary was published with a wrong pattern for splitting text. The
    # tokenizer of `mistral-common` has no template to read, and is not used.
    is_mistral = whole.model_type.startswith(("mistral", "ministral", "mixtral", "pixtral"))
    options = {"mistral_format": False} if is_mistral else {}
    if is_mistral and config.vocab_size > 100_000:
        options["fix_mistral_regex"] = True
    tokenizer = checkpoint.load("AutoTokenizer", **options)
    context = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
    if checkpoint.classifier:  # RoBERTa's positions start at 2
        context = min(context, tokenizer.model_max_length)
    found = Encoder(tokenizer, checkpoint.causal, context)
    if "fix_mistral_regex" in options:
        found.corrections.append("pattern")
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        found.corrections.append("cache")
    return found


def pin(checkpoint: Checkpoint) -> dict[str, Any]:
    """What stored tables and replies know a model by: its weights, and how it is asked."""
    found: dict[str, Any] = {"model": checkpoint.name, "revision": checkpoint.version}
    if checkpoint.causal and checkpoint.name not in pinned() and encoder(checkpoint).corrections:
        found["corrections"] = encoder(checkpoint).corrections
    return found
