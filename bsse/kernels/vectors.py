"""The vector operations of a scan, as LLVM code for the CPU that numba compiles for.

A block holds 32 codes, transposed, so 32 bytes hold the same byte of all of them. A byte shuffle
then looks up the quantised weight of a nibble (four bits) for all 32 at once, as Faiss's fast scan
does for product quantisers. A word's even bytes are summed in 8 bits, and so are its odd bytes,
before both are widened to 16.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

LANES = 32  # The codes in a block: one byte of each fills an AVX2 register.
WORD_BYTES = 8 * LANES
"""The size of one word of a block, and also of one word of a query's lookup."""

I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))
_PREFETCH_BYTES = 2048  # How far ahead: too near comes late, and too far runs past short cells.
_TABLE, _BYTES, _WIDE_BYTES = (ir.VectorType(I8, count) for count in (16, LANES, 2 * LANES))


def vectors_for(context: Any, builder: Any) -> "Vectors":
    features = set(context.codegen().magic_tuple()[2].split(","))
    if {"+avx512bw", "+avx512vbmi", "+avx512bitalg"} <= features:
        return _Avx512(builder)
    return _Avx2(builder) if "+avx2" in features else Vectors(builder)


class Vectors:
    """Emits plain element moves, which are right on any CPU. LLVM may fold them into a shuffle."""

    counts_bits = False
    """Whether `add_word` can count differing bits, from lookups that repeat the query's bytes."""
    prefetches = True
    parts: tuple[range, ...] = (range(0, LANES, 2), range(1, LANES, 2))
    """The lanes in each of the vectors that make up a query's sums."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.sum_kind = ir.VectorType(I16, len(self.parts[0]))

    def new_sums(self) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, self.sum_kind(None)) for _ in self.parts]

    def add_word(
        self,
        block: Any,
        lookups: list[Any],
        factors: Any,
        word: Any,
        sums: list[list[Any]],
        counting: bool,
    ) -> None:
        """Add the quantised weights of one word of a block's codes to each query's sums."""
        builder = self.builder
        offset = builder.mul(word, I64(WORD_BYTES))
        codes = builder.add(block, offset)
        tables = [builder.add(lookup, offset) for lookup in lookups]
        # A lone query waits on memory, where several wait on arithmetic.
        if len(tables) == 1 and self.prefetches:
            for line in range(0, WORD_BYTES, 64):
                self.prefetch(codes, _PREFETCH_BYTES + line)
        factor = self._load(builder.add(factors, builder.mul(word, I64(2))), 0, I16)
        for groups in self._sum_groups(codes, tables, counting):
            for group, query_sums in zip(groups, sums, strict=True):
                for part, total in zip(self._widen(group, factor), query_sums, strict=True):
                    builder.store(self._add(builder.load(total), part), total)

    def lane_mask(self, flags: list[Any]) -> Any:
        """Pack each part's vector of booleans into one integer, with a bit for each lane."""
        return self.builder.zext(self.builder.bitcast(self.in_lane_order(flags), I32), I64)

    def in_lane_order(self, values: list[Any]) -> Any:
        """Join each part's vector into one, with an element for each lane."""
        lanes = [lane for part in self.parts for lane in part]
        return self._shuffle(values[0], values[-1], [lanes.index(lane) for lane in range(LANES)])

    def spread(self, value: Any, kind: Any) -> Any:
        element = self.builder.trunc(value, kind.element)
        first = self.builder.insert_element(kind(None), element, I32(0))
        return self._shuffle(first, first, [0] * kind.count)

    def pointer(self, address: Any, offset: int, kind: Any) -> Any:
        return self.builder.inttoptr(self.builder.add(address, I64(offset)), kind.as_pointer())

    def prefetch(self, address: Any, offset: int) -> None:
        pointer = self.pointer(address, offset, I8)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, I32(0), I32(3), I32(1)])  # Read, keep, data.

    def _sum_groups(self, codes: Any, tables: list[Any], counting: bool) -> Any:
        """Yield every query's 8-bit sums, first of a word's even bytes and then of its odd ones."""
        for first in range(2):
            totals = [_BYTES(None)] * len(tables)
            for offset in range(first * LANES, WORD_BYTES, 2 * LANES):
                nibbles = self._nibbles(self._load(codes, offset, _BYTES))
                for query, table in enumerate(tables):
                    low, high = (
                        self._look_up(self._load(table, offset + 16 * side, _TABLE), nibble)
                        for side, nibble in enumerate(nibbles)
                    )
                    # Table entries are under 128, so a plain add, which is cheaper, cannot wrap.
                    totals[query] = self._add(totals[query], self.builder.add(low, high))
            yield totals

    def _nibbles(self, values: Any) -> list[Any]:
        kind = values.type
        return [self.builder.and_(values, kind(15)), self.builder.lshr(values, kind(4))]

    def _look_up(self, table: Any, indices: Any) -> Any:
        halves = []
        for start in (0, 16):
            part = self._shuffle(indices, indices, list(range(start, start + 16)))
            looked_up = _TABLE(None)
            for lane in map(I32, range(16)):
                step = self.builder.extract_element(table, self.builder.extract_element(part, lane))
                looked_up = self.builder.insert_element(looked_up, step, lane)
            halves.append(looked_up)
        return self._shuffle(halves[0], halves[1], list(range(LANES)))

    def _widen(self, values: Any, factor: Any) -> list[Any]:
        """Widen each part's lanes to 16 bits, and multiply them by `factor`."""
        kind = self.sum_kind
        pairs = self.builder.bitcast(values, kind)
        parts = self.builder.and_(pairs, kind(255)), self.builder.lshr(pairs, kind(8))
        return [self.builder.mul(part, self.spread(factor, kind)) for part in parts]

    def _add(self, left: Any, right: Any) -> Any:
        return self._call(
            f"llvm.uadd.sat.v{left.type.count}i{left.type.element.width}", left, right
        )

    def _load(self, address: Any, offset: int, kind: Any) -> Any:
        return self.builder.load(self.pointer(address, offset, kind), align=1, typ=kind)

    def _shuffle(self, left: Any, right: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(I32, len(order))(order))

    def _call(self, name: str, *arguments: Any, result: Any = None) -> Any:
        kinds = [argument.type for argument in arguments]
        kind = ir.FunctionType(kinds[0] if result is None else result, kinds)
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


class _Avx2(Vectors):
    def _look_up(self, table: Any, indices: Any) -> Any:
        twice = self._shuffle(table, table, list(range(LANES)))
        return self._call("llvm.x86.avx2.pshuf.b", twice, indices)

    def _widen(self, values: Any, factor: Any) -> list[Any]:
        kind = self.sum_kind
        name = "llvm.x86.avx2.pmadd.ub.sw"
        even = self.spread(factor, kind)
        picks = [self.builder.bitcast(p, _BYTES) for p in (even, self.builder.shl(even, kind(8)))]
        return [self._call(name, values, pick, result=kind) for pick in picks]


class _Avx512(Vectors):
    """A vector holds an even byte of 32 codes and the odd byte after it, or their four tables."""

    counts_bits = True
    prefetches = False  # The hardware keeps up with wide loads, and hints only slow it.
    parts = (range(LANES),)

    def _sum_groups(self, codes: Any, tables: list[Any], counting: bool) -> Any:
        builder = self.builder
        totals = [_WIDE_BYTES(None)] * len(tables)
        starts = [_WIDE_BYTES([side] * LANES + [32 + side] * LANES) for side in (0, 16)]
        for offset in range(0, WORD_BYTES, 2 * LANES):
            values = self._load(codes, offset, _WIDE_BYTES)
            places = list(map(builder.or_, self._nibbles(values), starts))
            for query, address in enumerate(tables):
                table = self._load(address, offset, _WIDE_BYTES)
                if counting:
                    weights = self._call("llvm.ctpop.v64i8", builder.xor(values, table))
                    totals[query] = builder.add(totals[query], weights)
                else:
                    name = "llvm.x86.avx512.permvar.qi.512"
                    weights = builder.add(*(self._call(name, table, place) for place in places))
                    totals[query] = self._add(totals[query], weights)
        yield totals

    def _widen(self, values: Any, factor: Any) -> list[Any]:
        order = [lane + group for lane in range(LANES) for group in (0, LANES)]
        paired = self._shuffle(values, values, order)
        factors = self.spread(factor, _WIDE_BYTES)
        return [self._call("llvm.x86.avx512.pmaddubs.w.512", paired, factors, result=self.sum_kind)]
