"""A page's controls. Each holds one setting, as text, which also lives in the page's URL."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from nicegui import events, ui
from nicegui.elements.mixins.value_element import ValueElement

from gpufabric.errors import InputError, unknown_name
from gpufabric.web.address import MAX_TEXT_CHARACTERS, fits_in_url, query_of, unpack
from gpufabric.web.typed_numbers import plain_number
from gpufabric.web.uploads import MAX_FILE_BYTES, TOO_LARGE, uploaded, with_file
from gpufabric.web.wording import Term, Wording

Settings = Mapping[str, str]

_FIELD = "outlined dense stack-label hide-bottom-space"
_TYPING_PAUSE_MS = 250
_MENU_WITH_SEARCH = 12
_LOST = "The link was cut short, or this server no longer holds its text. Give that again."
_STAYS_HERE = "This is too long to travel in the page's link, which will open only on this running server."


@dataclass(frozen=True)
class _Control:
    label: str
    default: str
    kind: Literal["choice", "line", "paste", "files"]
    show: Callable[[str], object]
    """Puts a value in the control."""
    box: ui.element
    message: ui.label
    choices: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_shown(self) -> bool:
        return all(element.visible for element in self.box.ancestors())


class PageForm:
    def __init__(self, query: Mapping[str, str]) -> None:
        self.values: dict[str, str] = {}
        self._query = query
        self._controls: dict[str, _Control] = {}
        self._damaged: set[str] = set()
        self._listeners: list[Callable[[], object]] = []
        self._showing = False

    def menu(self, name: str, label: str, choices: Mapping[str, str], default: str) -> ui.select:
        with _box() as box:
            menu = ui.select(dict(choices), label=label, with_input=len(choices) > _MENU_WITH_SEARCH)
            menu.props(f"{_FIELD} options-dense behavior=menu")
            # So that typing replaces the present choice.
            menu.on("focus", js_handler="event => event.target.select?.()")
            self._add(name, label, default, box, menu, "choice", choices)

        def choose(event: events.GenericEventArguments) -> None:
            """A name that was typed, which explorer.js sends on Enter and on leaving the box."""
            typed, entered = str(event.args["text"]), bool(event.args["entered"])
            value = _chosen(choices, typed, whole=not entered)
            if value is not None or entered:
                self.set(**{name: typed if value is None else value})
                menu.run_method("hidePopup")
                menu.run_method("updateInputValue", choices.get(self.values[name], typed), True)

        box.on("typed", choose, js_handler="event => emit(event.detail)")
        return menu

    def toggle(self, name: str, label: str, choices: Mapping[str, str], default: str) -> None:
        with _box() as box:
            ui.label(label).classes("gf-label")
            toggle = ui.toggle(dict(choices)).props("flat no-caps dense role=group")
            toggle.props["aria-label"] = label
            self._add(name, label, default, box, toggle, "choice", choices)

    def slider(self, name: str, label: str, stops: Sequence[int], default: int) -> None:
        choices = [str(stop) for stop in stops]
        with _box() as box:
            caption = ui.label(label).classes("gf-label")
            slider = ui.slider(min=0, max=len(stops) - 1).props("markers snap")
            slider.props["aria-label"] = label

            def show(value: str) -> None:
                if value in choices:
                    slider.set_value(choices.index(value))
                    caption.set_text(f"{label}: {int(value):,}")
                    slider.props["aria-valuetext"] = value

            self._register(
                name, _Control(label, str(default), "choice", show, box, _message(), _as_is(choices))
            )
            slider.on_value_change(lambda event: self._typed(name, choices[round(event.value or 0)]))

    def text(self, name: str, label: str, default: str = "", *, example: str = "") -> None:
        with _box() as box:
            line = ui.input(label, placeholder=example).props(f"{_FIELD} debounce={_TYPING_PAUSE_MS}")
            reading = ui.label().classes("gf-reading")
            self._add(name, label, default, box, line, "line")
        self.on_change(lambda: reading.set_text(_reading(name, self.values[name])))

    def paste(self, name: str, label: str, *, example: str) -> None:
        with _box() as box:
            area = ui.textarea(label, placeholder=example).classes("gf-paste")
            area.props(f"{_FIELD} debounce={_TYPING_PAUSE_MS} rows=7 wrap=off spellcheck=false")
            self._note_if_long(name)
            self._add(name, label, "", box, area, "paste")

    def files(self, name: str, label: str) -> None:
        """Its setting is read with `uploads.uploaded`."""

        async def add(event: events.UploadEventArguments) -> None:
            data = await event.file.read()
            try:
                self.set(**{name: with_file(uploaded(self.values[name]), event.file.name, data)})
            except InputError as error:
                refuse(str(error))

        def refuse(reason: str) -> None:
            refusals.set_text(f"{refusals.text} {reason}".strip())

        def show(value: str) -> None:
            with suppress(InputError):  # the answer says what is wrong
                names.set_text("")
                names.set_text(", ".join(each.name for each in uploaded(value)))
            listing.set_visibility(bool(value))

        def clear() -> None:
            refusals.set_text("")
            self.set(**{name: ""})

        with _box() as box:
            picker = ui.upload(label=label, multiple=True, auto_upload=True, max_file_size=MAX_FILE_BYTES)
            picker.props("flat no-thumbnails").classes("gf-upload").on_upload(add)
            picker.on_rejected(lambda: refuse(TOO_LARGE))
            picker.on("failed", lambda: refuse("An upload failed. Try it again."), args=[])
            # The picker would refuse a file that it has sent once, even after that was removed.
            picker.on("finish", picker.reset, args=[])
            with ui.element().classes("gf-files") as listing:
                names = ui.label().classes("gf-label")
                button("Remove files", clear)
            refusals = ui.label().classes("gf-refused").props("role=alert")
            self._note_if_long(name)
            self._register(name, _Control(label, "", "files", show, box, _message()))

    def hidden(self, name: str, default: str, choices: Sequence[str]) -> None:
        """A setting that the page changes by its own means."""
        with _box().classes("gf-hidden") as box:
            self._register(
                name, _Control(name, default, "choice", lambda _: None, box, _message(), _as_is(choices))
            )

    @contextmanager
    def only_when(self, condition: Callable[[Settings], bool]) -> Iterator[None]:
        with ui.element().classes("gf-fields") as group:
            yield
        self.on_change(lambda: group.set_visibility(condition(self.values)))

    @contextmanager
    def folded(self, title: str) -> Iterator[None]:
        """Controls under a heading, which opens where one of them is set."""
        before = set(self._controls)
        with ui.expansion(title).props("dense").classes("gf-fold") as fold, ui.element().classes("gf-fields"):
            yield
        inside = {name: control for name, control in self._controls.items() if name not in before}

        def open_if_set() -> None:
            if any(self.values[name] != c.default and c.is_shown for name, c in inside.items()):
                fold.open()

        self.on_change(open_if_set)

    def on_change(self, listener: Callable[[], object]) -> None:
        self._listeners.append(listener)

    def set(self, **values: str) -> None:
        self.values |= values
        self._damaged -= values.keys()
        for name, value in values.items():
            self._show(name, value)
        self.announce()

    def reset(self, values: Settings) -> None:
        """The defaults, but for `values`."""
        self.set(**{name: values.get(name, control.default) for name, control in self._controls.items()})

    def announce(self) -> None:
        for listener in self._listeners:
            listener()

    def query(self) -> str:
        """Controls that are out of sight stay out of it, so that no forgotten paste travels in a link."""
        return query_of(
            {
                name: self.values[name]
                for name, control in self._controls.items()
                if control.is_shown and self.values[name] != control.default
            }
        )

    def wording(self) -> Wording:
        return Wording({name: Term(c.label, c.choices, c.is_shown) for name, c in self._controls.items()})

    def settings(self) -> Settings:
        """The values as they are now. A URL can hold anything, so they are checked."""
        return {name: self._checked(name, control) for name, control in self._controls.items()}

    def show_error(self, error: InputError | None) -> tuple[str | None, str]:
        """Put the message beside its field. Returns the field's label, and the message as it is shown."""
        at_fault = self._controls.get(error.field or "") if error else None
        message, of_a_file = str(error or ""), at_fault is not None and at_fault.kind in ("paste", "files")
        if error and at_fault and not of_a_file:
            message = re.sub(rf"^{error.field}\b", lambda _: f"“{at_fault.label}”", message)
        message = self.wording()(message, keeps_keys=of_a_file)
        for control in self._controls.values():
            control.message.set_text(message if control is at_fault else "")
        return at_fault.label if at_fault else None, message

    def _checked(self, name: str, control: _Control) -> str:
        try:
            value = self.values[name]
            if name in self._damaged:
                raise InputError(_LOST, field=name)
            if control.kind != "files" and len(value) > MAX_TEXT_CHARACTERS:
                raise InputError(f"Paste at most {MAX_TEXT_CHARACTERS:,} characters.", field=name)
            if control.kind == "choice" and value not in control.choices:
                raise unknown_name("choice", value, filter(None, control.choices), field=name)
            return plain_number(name, value) if control.kind == "line" else value
        except InputError:
            if control.is_shown:
                raise
            return control.default  # nobody could mend it

    def _add(
        self,
        name: str,
        label: str,
        default: str,
        box: ui.element,
        element: ValueElement[Any],
        kind: Literal["choice", "line", "paste"],
        choices: Mapping[str, str] | None = None,
    ) -> None:
        def show(value: str) -> None:
            element.set_value(value if choices is None or value in choices else None)

        self._register(name, _Control(label, default, kind, show, box, _message(), choices or {}))
        element.on_value_change(lambda event: self._typed(name, str(event.value or "")))

    def _note_if_long(self, name: str) -> None:
        with self.only_when(lambda values: not fits_in_url(values[name])):
            ui.label(_STAYS_HERE).classes("gf-label")

    def _register(self, name: str, control: _Control) -> None:
        control.box.props["data-setting"] = name
        self._controls[name] = control
        value = unpack(self._query.get(name, control.default))
        if value is None:
            self._damaged.add(name)
        self.values[name] = value or ""
        self._show(name, self.values[name])

    def _show(self, name: str, value: str) -> None:
        self._showing = True
        self._controls[name].show(value)
        self._showing = False

    def _typed(self, name: str, value: str) -> None:
        if not self._showing:
            self.set(**{name: value})


def given(settings: Settings, *names: str) -> dict[str, Any]:
    """Those of the named settings that are not blank, as keywords for the library."""
    return {name: settings[name].strip() for name in names if settings[name].strip()}


def button(label: str, action: Callable[[], object]) -> ui.button:
    return ui.button(label, on_click=action, color=None).props("flat no-caps dense").classes("gf-button")


def _chosen(choices: Mapping[str, str], typed: str, *, whole: bool) -> str | None:
    """The choice of that name or label. Unless it must be `whole`, also the only one that holds the text."""
    needle = typed.strip().casefold()
    exact = [value for value, label in choices.items() if needle in (value.casefold(), label.casefold())]
    found = exact or [value for value, label in choices.items() if not whole and needle in label.casefold()]
    return found[0] if exact or len(found) == 1 else None


def _reading(name: str, typed: str) -> str:
    """So that no shorthand is misread in silence."""
    with suppress(InputError):  # the answer says what is wrong
        if (plain := plain_number(name, typed)) != typed:
            return f"Read as {plain}"
    return ""


def _as_is(choices: Sequence[str]) -> dict[str, str]:
    return {choice: choice for choice in choices}


def _box() -> ui.element:
    return ui.element().classes("gf-control")


def _message() -> ui.label:
    return ui.label().classes("gf-error").props("role=alert")
