"""The page's sections on device memory and on collectives."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from softnpu.report.excerpts import excerpt
from softnpu.report.markup import Markup, element, section
from softnpu.report.run import Collective, DeviceMemory, Holder, Run
from softnpu.report.wording import counted, peak_of, sized

_NOT_COUNTED = (
    "These are the bytes of PyTorch's allocator. On a chip the kernels' workspace, the buffers of "
    "collectives and the driver take memory too."
)
_DEVICES_SHOWN = 4
_HOLDERS_SHOWN = 12
_PLOT_HEIGHT = 1000
_GRID_STEPS = 4
# A run that stays under this share of the capacity is drawn to its own scale.
_SMALLEST_VISIBLE_SHARE = 0.05


def memory_section(run: Run) -> Markup | None:
    memory = run.records.memory
    if not memory:
        return None
    rest = len(memory) - _DEVICES_SHOWN
    return section(
        "Memory",
        len(memory),
        element("p.muted", _NOT_COUNTED),
        *(_device(device, run.folder) for device in memory[:_DEVICES_SHOWN]),
        element("p.muted", f"The JSON report has {rest} more, with less.") if rest > 0 else None,
        is_open=True,
    )


def collectives_section(collectives: list[Collective]) -> Markup | None:
    if not collectives:
        return None
    rows = (
        (element("code", each.name), f"{each.ranks:,}", f"{each.calls:,}", sized(each.bytes))
        for each in collectives
    )
    return section(
        "Collectives",
        len(collectives),
        element("p.muted", "A call counts its whole buffer, once for each rank that was run."),
        _table(("Collective", "Ranks", "Calls", "Bytes"), rows),
        is_open=True,
    )


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    head = element("tr", *(element("th", title) for title in titles))
    body = (element("tr", *(element("td", cell) for cell in row)) for row in rows)
    return element("table", head, *body)


def _device(memory: DeviceMemory, folder: Path) -> Markup:
    shown, rest = memory.holders[:_HOLDERS_SHOWN], memory.holders[_HOLDERS_SHOWN:]
    rows: list[tuple[str, int, int]] = [
        (_place(holder, folder), holder.blocks, holder.bytes) for holder in shown
    ]
    if rest:
        blocks, size = sum(each.blocks for each in rest), sum(each.bytes for each in rest)
        rows.append((counted(len(rest), "other line"), blocks, size))
    return element(
        "article.error" if memory.refused else "article.memory",
        element("h3", peak_of(memory)),
        _plot(memory),
        _table(
            ("Live at the peak, by the line that allocated it", "Blocks", "Bytes"),
            ((place, f"{blocks:,}", sized(size)) for place, blocks, size in rows),
        ),
    )


def _place(holder: Holder, folder: Path) -> Markup:
    site, library = holder.site, holder.library_site
    if site is None:
        return element("p", "Code outside Python, such as the backward pass")
    through = f" through {library.label_in_library(folder)}" if library else ""
    source = "".join(excerpt(library or site, 0).values()).strip()
    return element(
        "div", element("p.muted", site.label_in_library(folder) + through), element("code", source)
    )


def _plot(memory: DeviceMemory) -> Markup:
    shows_capacity = memory.peak_reserved >= memory.capacity * _SMALLEST_VISIBLE_SHARE
    top = memory.capacity if shows_capacity else max(memory.peak_reserved, 1)
    width = len(memory.course)

    def area(name: str, sizes: Iterable[int]) -> Markup:
        steps = "".join(f"V{round(_PLOT_HEIGHT * (1 - size / top))}h1" for size in sizes)
        return element(f"path.{name}", d=f"M0 {_PLOT_HEIGHT}{steps}V{_PLOT_HEIGHT}z")

    def line(tag: str, share: float) -> Markup:
        height = str(_PLOT_HEIGHT * (1 - share))
        return element(tag, x1="0", x2=str(width), y1=height, y2=height)

    shares = [step / _GRID_STEPS for step in range(_GRID_STEPS, -1, -1)]
    drawing = element(
        "svg",
        element("title", peak_of(memory)),
        *(line("line", share) for share in shares),
        area("reserved", (reserved for _, reserved in memory.course)),
        area("allocated", (allocated for allocated, _ in memory.course)),
        line("line.capacity", 1) if shows_capacity else None,
        viewBox=f"0 0 {width} {_PLOT_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
    )
    legend = element(
        "p.muted.legend",
        element("span.allocated", "\N{BLACK SQUARE}"),
        "allocated, ",
        element("span.reserved", "\N{BLACK SQUARE}"),
        "reserved, ",
        *((element("span.capacity", "- -"), "capacity, ") if shows_capacity else ()),
        "from the first allocation to the last",
    )
    scale = element("ul.muted", *(element("li", sized(top * share)) for share in shares))
    return element("div.plot", scale, drawing, legend)
