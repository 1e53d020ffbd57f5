"""The part of a model that its outputs need, and whether we have all of its operators."""

from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import replace

from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.tflite.reader import Operator, Subgraph
from tensorkiln.graph.signature import require_tensors


def cut(main: Subgraph, outputs: Sequence[str]) -> Subgraph:
    """With these outputs, and the operators that can affect them in this run or in a later one."""
    numbers = {info.name: at for at, info in enumerate(main.tensors)}
    require_tensors(outputs, numbers)
    wanted = tuple(numbers[name] for name in dict.fromkeys(outputs))
    writers = _writers(main)
    kept: set[int] = set()
    pending: list[Hashable] = list(wanted)
    while pending:
        for operator in writers.pop(pending.pop(), ()):
            kept.add(operator.number)
            pending += [*operator.inputs, *_resources(operator)]
    return replace(main, outputs=wanted, operators=[x for x in main.operators if x.number in kept])


def _writers(main: Subgraph) -> dict[Hashable, list[Operator]]:
    """For each tensor's number and each resource, the operators that may change it."""
    handles = {at: _resources(operator) for operator in main.operators for at in operator.outputs}
    writers: dict[Hashable, list[Operator]] = {}
    for operator in main.operators:
        written: list[Hashable] = [*operator.outputs]
        written += (at for at in operator.inputs if at >= 0 and main.tensors[at].is_variable)
        if operator.name == "CALL_ONCE":
            written.append("first values")
        elif operator.name != "READ_VARIABLE":
            written += (each for at in operator.inputs for each in handles.get(at, ())[:1])
        for each in written:
            writers.setdefault(each, []).append(operator)
    return writers


def _resources(operator: Operator) -> tuple[Hashable, ...]:
    """What a handle depends on: its variable, and whatever gives variables their first values."""
    if operator.name != "VAR_HANDLE":
        return ()
    return tuple(name or b"" for name in operator.options.values()), "first values"


def require_supported(subgraphs: Sequence[Subgraph], known: Set[str]) -> None:
    if missing := _missing(subgraphs[0].operators, subgraphs, known):
        are_custom = all(name.endswith("(custom)") for name in missing)
        supplying = " Or supply them in C, with `custom` (--custom)." if are_custom else ""
        raise UnsupportedError(
            f"these operators are not supported: {', '.join(sorted(missing))}. "
            f"Convert the model without them{_advice_to_cut(subgraphs, known)}.{supplying}"
        )


def _missing(
    operators: Sequence[Operator], subgraphs: Sequence[Subgraph], known: Set[str]
) -> set[str]:
    return {each.name for each in _reached(operators, subgraphs) if each.name not in known}


def _reached(operators: Sequence[Operator], subgraphs: Sequence[Subgraph]) -> Iterator[Operator]:
    """These, and those of the subgraphs that they call."""
    pending, called = list(operators), set()
    while pending:
        yield (operator := pending.pop())
        for number in operator.callees:
            if number not in called and 0 <= number < len(subgraphs):
                called.add(number)
                pending += subgraphs[number].operators


def _advice_to_cut(subgraphs: Sequence[Subgraph], known: Set[str]) -> str:
    """Names what the first such operator is given, if a cut there would compile."""
    main = subgraphs[0]
    first = next(x for x in main.operators if _missing([x], subgraphs, known))
    computed = {at for x in main.operators if not _resources(x) for at in x.outputs}
    names = [main.tensors[at].name for at in dict.fromkeys(first.inputs) if at in computed]
    if not (names and all(names)) or _missing(cut(main, names).operators, subgraphs, known):
        return ""
    return f", or cut it before them with outputs={names} (--tensor NAME)"
