"""Machine instructions that numba does not expose.

`passing_lanes` is the heart of every scan. A block holds 32 codes, transposed, so one vector holds
the same byte of all 32. A byte shuffle then looks up the weight of four bits for all of them in a
single instruction, whatever the weights are.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32
GROUP_BYTES = 4
"""This many bytes of a code are summed in 8 bits, before the sum is widened to 16."""

_PREFETCH_BYTES = 2048
_I8, _I16, _I32, _I64 = (ir.IntType(width) for width in (8, 16, 32, 64))
_TABLE = ir.VectorType(_I8, 16)
_BYTES = ir.VectorType(_I8, LANES)
_SUMS = ir.VectorType(_I16, LANES // 2)
_KEYS = ir.VectorType(_I32, LANES // 2)


@intrinsic
def count_ones(typing_context: Any, word: Any) -> Any:
    """The number of set bits of a uint64."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def lowest_one(typing_context: Any, word: Any) -> Any:
    """The position of the lowest set bit of a uint64 that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.uint64(types.uint64), generate


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start to load an address into the cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _Vectors(context, builder).prefetch(args[0], 0)
        return context.get_dummy_value()

    return types.void(types.int64), generate


@intrinsic
def passing_lanes(
    typing_context: Any, block: Any, lookups: Any, factors: Any, n_words: Any, limits: Any
) -> Any:
    """For each of `len(limits)` queries, the mask of lanes whose sum is within its limit.

    `block` is the address of uint8 (8 * n_words, 32), and `lookups` that of uint8
    (queries, 8 * n_words, 2, 16): the steps for each value of a byte's low and high half.
    `factors` is the address of uint16 (groups,), by which each group's steps are multiplied.
    Sums saturate, which can only let more lanes pass.
    """
    masks = types.UniTuple(types.uint64, limits.count)
    return masks(*[types.int64] * 4, limits), _generate_passing_lanes


@intrinsic
def best_of_lanes(
    typing_context: Any,
    blocks: Any,
    n_blocks: Any,
    lookup: Any,
    factors: Any,
    n_words: Any,
    out: Any,
) -> Any:
    """Write each lane's least `sum << 16 | slot` over at most 2,048 blocks to uint32 (32,) `out`.

    The arrays come as addresses, as for `passing_lanes` with one query.
    """
    return types.void(*[types.int64] * 6), _generate_best_of_lanes


def _generate_passing_lanes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vectors = _Vectors(context, builder)
    block, lookups, factors, n_words, limits = args
    limits = [vectors.spread(limit, _SUMS) for limit in cgutils.unpack_tuple(builder, limits)]
    query_bytes = builder.mul(n_words, _I64(8 * LANES))
    tables = [builder.add(lookups, builder.mul(query_bytes, _I64(q))) for q in range(len(limits))]
    sums = [vectors.new_sums() for _ in limits]
    masks = [cgutils.alloca_once_value(builder, _I64(0)) for _ in limits]
    rejected = builder.append_basic_block("rejected")

    def within(query: int) -> list[Any]:
        return [builder.icmp_unsigned("<=", builder.load(s), limits[query]) for s in sums[query]]

    with cgutils.for_range(builder, n_words) as word:
        vectors.add_word(block, tables, factors, word.index, sums)
        alive = ir.VectorType(ir.IntType(1), LANES // 2)(None)
        for query in range(len(limits)):
            alive = builder.or_(alive, builder.or_(*within(query)))
        alive = builder.bitcast(alive, _I16)
        if len(limits) == 1:
            # Near the query, leaving at the first or last word is too hard to predict to pay.
            for end in (_I64(0), builder.sub(n_words, _I64(1))):
                is_end = builder.icmp_unsigned("==", word.index, end)
                alive = builder.or_(alive, builder.zext(is_end, _I16))
        next_word = builder.append_basic_block("next_word")
        builder.cbranch(builder.icmp_unsigned("==", alive, _I16(0)), rejected, next_word)
        builder.position_at_end(next_word)
    for query, mask in enumerate(masks):
        builder.store(vectors.lane_mask(*within(query)), mask)
    builder.branch(rejected)
    builder.position_at_end(rejected)
    return context.make_tuple(builder, signature.return_type, [builder.load(m) for m in masks])


def _generate_best_of_lanes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vectors = _Vectors(context, builder)
    blocks, n_blocks, lookup, factors, n_words, out = args
    best = [cgutils.alloca_once_value(builder, _KEYS(-1)) for _ in range(2)]
    with cgutils.for_range(builder, n_blocks) as block:
        first_slot = builder.mul(block.index, _I64(LANES))
        address = builder.add(blocks, builder.mul(first_slot, builder.mul(n_words, _I64(8))))
        sums = vectors.new_sums()
        with cgutils.for_range(builder, n_words) as word:
            vectors.add_word(address, [lookup], factors, word.index, [sums])
        for odd in range(2):
            slots = builder.or_(vectors.spread(first_slot, _KEYS), _KEYS([*range(odd, LANES, 2)]))
            keys = builder.shl(builder.zext(builder.load(sums[odd]), _KEYS), _KEYS(16))
            least = vectors.minimum(builder.load(best[odd]), builder.or_(keys, slots))
            builder.store(least, best[odd])
    for odd in range(2):
        builder.store(builder.load(best[odd]), vectors.pointer(out, 64 * odd, _KEYS), align=1)
    return context.get_dummy_value()


class _Vectors:
    """Emits the vector operations of the scan."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.builder = builder
        self.has_avx2 = "+avx2" in context.codegen().magic_tuple()[2].split(",")

    def new_sums(self) -> list[Any]:
        """One query's variables: the sums of the even lanes, and those of the odd lanes."""
        return [cgutils.alloca_once_value(self.builder, _SUMS(None)) for _ in range(2)]

    def add_word(
        self, block: Any, tables: list[Any], factors: Any, word: Any, sums: list[list[Any]]
    ) -> None:
        """Add the steps of one word of a block's codes to each query's sums."""
        builder = self.builder
        offset = builder.mul(word, _I64(8 * LANES))
        codes, tables = builder.add(block, offset), [builder.add(t, offset) for t in tables]
        if len(tables) == 1:  # A lone query waits on memory, where several wait on arithmetic.
            for line in range(0, 8 * LANES, 64):
                self.prefetch(codes, _PREFETCH_BYTES + line)
        factors = builder.add(factors, builder.mul(word, _I64(2 * 8 // GROUP_BYTES)))
        for first in range(0, 8, GROUP_BYTES):
            factor = self.spread(self._load(factors, 2 * first // GROUP_BYTES, _I16), _SUMS)
            for group, own in zip(self._sum_group(codes, tables, first), sums, strict=True):
                for half, total in zip(self._widen(group, factor), own, strict=True):
                    builder.store(self._add(builder.load(total), half), total)

    def minimum(self, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.icmp_unsigned("<", left, right), left, right)

    def spread(self, value: Any, kind: Any) -> Any:
        element = self.builder.trunc(value, kind.element)
        first = self.builder.insert_element(kind(None), element, _I32(0))
        return self._shuffle(first, first, [0] * kind.count)

    def lane_mask(self, even: Any, odd: Any) -> Any:
        lanes = self._shuffle(even, odd, [lane // 2 + 16 * (lane % 2) for lane in range(LANES)])
        return self.builder.zext(self.builder.bitcast(lanes, _I32), _I64)

    def pointer(self, address: Any, offset: int, kind: Any) -> Any:
        return self.builder.inttoptr(self.builder.add(address, _I64(offset)), kind.as_pointer())

    def _sum_group(self, codes: Any, tables: list[Any], first_byte: int) -> list[Any]:
        """Each query's 8-bit sums over one group. The queries share the split into halves."""
        totals = [_BYTES(None)] * len(tables)
        for byte in range(first_byte, first_byte + GROUP_BYTES):
            values = self._load(codes, byte * LANES, _BYTES)
            halves = self.builder.and_(values, _BYTES(15)), self.builder.lshr(values, _BYTES(4))
            for query, table in enumerate(tables):
                low, high = (
                    self._look_up(self._load(table, byte * LANES + 16 * side, _TABLE), half)
                    for side, half in enumerate(halves)
                )
                # Steps stay under 128, so this sum cannot wrap, and a plain add is cheaper.
                totals[query] = self._add(totals[query], self.builder.add(low, high))
        return totals

    def _add(self, left: Any, right: Any) -> Any:
        name = f"llvm.uadd.sat.v{left.type.count}i{left.type.element.width}"
        return self._call(name, left, right)

    def _widen(self, values: Any, factor: Any) -> list[Any]:
        """The even and the odd lanes in 16 bits, times `factor`."""
        if self.has_avx2:
            picks = factor, self.builder.shl(factor, _SUMS(8))
            name = "llvm.x86.avx2.pmadd.ub.sw"
            return [self._call(name, values, self.builder.bitcast(p, _BYTES), _SUMS) for p in picks]
        pairs = self.builder.bitcast(values, _SUMS)
        halves = self.builder.and_(pairs, _SUMS(255)), self.builder.lshr(pairs, _SUMS(8))
        return [self.builder.mul(half, factor) for half in halves]

    def prefetch(self, address: Any, offset: int) -> None:
        pointer = self.pointer(address, offset, _I8)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])  # Read, keep, data.

    def _look_up(self, table: Any, indices: Any) -> Any:
        if self.has_avx2:
            twice = self._shuffle(table, table, list(range(LANES)))
            return self._call("llvm.x86.avx2.pshuf.b", twice, indices)
        # Plain element moves are right on any CPU, and LLVM may fold them into its own shuffle.
        halves = []
        for start in (0, 16):
            part = self._shuffle(indices, indices, list(range(start, start + 16)))
            found = _TABLE(None)
            for lane in map(_I32, range(16)):
                step = self.builder.extract_element(table, self.builder.extract_element(part, lane))
                found = self.builder.insert_element(found, step, lane)
            halves.append(found)
        return self._shuffle(halves[0], halves[1], list(range(LANES)))

    def _load(self, address: Any, offset: int, kind: Any) -> Any:
        return self.builder.load(self.pointer(address, offset, kind), align=1, typ=kind)

    def _shuffle(self, left: Any, right: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(_I32, len(order))(order))

    def _call(self, name: str, left: Any, right: Any, result: Any = None) -> Any:
        kind = ir.FunctionType(left.type if result is None else result, [left.type, right.type])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [left, right])
