"""Prompts and answer options as token ids."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bcare.errors import UserError
from bcare.inference.calls import Prompt

_SLOT = "\x00"


class Encoder:
    """Wraps a prompt in a model's chat template, if it has one, and fits it to the context."""

    def __init__(self, tokenizer: Any, causal: bool, context: int) -> None:
        self.tokenizer, self.causal, self.context = tokenizer, causal, context
        self.chat = causal and tokenizer.chat_template is not None
        self._head, self._tail = "", "\n" if causal else ""
        if self.chat:
            # Only the user role is used, since some templates refuse a system message.
            turn = [{"role": "user", "content": _SLOT}]
            page = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
            self._head, self._tail = page.split(_SLOT)
        added = map(str, tokenizer.added_tokens_decoder.values())
        self._control = [token for token in added if token.startswith(("<", "["))]
        self.option = functools.cache(self._option)

    def _ids(self, text: str, special: bool = False) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])

    def _closing(self, prompt: Prompt) -> str:
        return self._tail + prompt.lead if self.causal else ""

    def _page(self, prompt: Prompt) -> str:
        message = prompt.message
        for token in self._control if "<" in message or "[" in message else ():
            # A space keeps a text that spells a control token, such as </s>, from acting as one.
            message = message.replace(token, f"{token[0]} {token[1:]}")
        # A trailing space belongs to the answer's first token.
        return self._head + message + self._closing(prompt).rstrip(" ")

    def _wholes(self, prompts: Sequence[Prompt]) -> list[list[Any]]:
        # A template has its own start token.
        options = {"add_special_tokens": not self.chat, "return_attention_mask": False}
        pages = list(map(self._page, prompts))
        return list(self.tokenizer(pages, verbose=False, **options)["input_ids"])

    def prompts(self, prompts: Sequence[Prompt], room: int) -> list[tuple[list[int], bool]]:
        """`prompt` for many, tokenized together."""
        limit = self.context - (room if self.causal else 0)
        return [
            (ids, False) if len(ids) <= limit else self.prompt(each, room)
            for each, ids in zip(prompts, self._wholes(prompts), strict=True)
        ]

    def prompt(self, prompt: Prompt, room: int) -> tuple[list[int], bool]:
        """The ids, leaving `room` tokens for the answer, and whether the text was cut to fit."""
        limit = self.context - (room if self.causal else 0)
        fitted = prompt
        while len(ids := self._wholes([fitted])[0]) > limit:
            if not fitted.text:
                raise UserError(
                    f"The prompt takes {len(ids):,} tokens without its text, and the model has "
                    f"room for {limit:,}: shorten the target or the instructions."
                )
            tokens = len(self._ids(fitted.text))
            kept = max(0.0, 1 - (len(ids) - limit) / max(tokens, 1))
            fitted = replace(fitted, text=fitted.text[: int(len(fitted.text) * kept)])
        return ids, fitted is not prompt

    def shared(self, prompt: Prompt) -> list[int]:
        """The ids that every prompt with the same `before` is expected to start with."""
        return self._ids(self._head + prompt.before, special=not self.chat)[:-1]

    def options(self, prompt: Prompt, options: tuple[str, ...]) -> list[list[int]]:
        """Each option's ids as the continuation of this prompt."""
        if not self.causal:
            return [self.option("", "", option) for option in options]
        anchor, gap = ("\n", "") if self._closing(prompt).endswith("\n") else (":", " ")
        return [self.option(anchor, gap, option) for option in options]

    def _option(self, anchor: str, gap: str, option: str) -> list[int]:
        # Alone, an option would be tokenized as the start of a text, which can differ.
        return self._ids(anchor + gap + option)[len(self._ids(anchor)) :]
