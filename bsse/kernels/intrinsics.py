"""Machine instructions that numba does not expose. `passing_lanes` is the heart of every scan."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bsse.kernels.vectors import I32, I64, LANES, WORD_BYTES, Vectors, vectors_for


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
        Vectors(builder).prefetch(args[0], 0)
        return context.get_dummy_value()

    return types.void(types.int64), generate


@intrinsic
def counts_bits(typing_context: Any) -> Any:
    """Whether this CPU scans equal weights with a vector popcount."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.boolean, vectors_for(context, builder).counts_bits)

    return types.boolean(), generate


@intrinsic
def passing_lanes(typing_context: Any, block: Any, lookups: Any, scaling: Any, limits: Any) -> Any:
    """For each of `len(limits)` queries, the mask of lanes whose sum is within its limit.

    `block` is the address of uint8 (8 * words, 32), and `lookups` that of uint8
    (queries, 8 * words, 2, 16): the quantised weight of each value of a byte's two nibbles.
    `scaling` holds the address of the metric's factors, the number of words, and 1 for equal
    weights. Sums saturate, which can only let more lanes pass.
    """
    masks = types.UniTuple(types.uint64, limits.count)
    return masks(types.int64, types.int64, scaling, limits), _generate_passing_lanes


@intrinsic
def lane_sums(
    typing_context: Any, block: Any, lookup: Any, scaling: Any, limit: Any, out: Any
) -> Any:
    """Like `passing_lanes` for one query, and also write the sums to uint16 (32,) `out`."""
    signature = types.uint32(types.int64, types.int64, scaling, types.int64, types.int64)
    return signature, _generate_lane_sums


@intrinsic
def best_of_lanes(
    typing_context: Any, blocks: Any, n_blocks: Any, lookup: Any, scaling: Any, out: Any
) -> Any:
    """Write each lane's least `sum << 16 | position` to `out`, which is uint32 (32,).

    Positions must fit in 16 bits, so there are at most 2,048 blocks. The arrays come as addresses,
    as for `passing_lanes` with one query.
    """
    return types.void(*[types.int64] * 3, scaling, types.int64), _generate_best_of_lanes


def _summing_modes(vectors: Vectors, equal_weights: Any) -> Iterator[bool]:
    """Emit a loop's body once for each way to sum on this CPU, saying whether it counts bits."""
    if not vectors.counts_bits:
        yield False
        return
    with vectors.builder.if_else(cgutils.as_bool_bit(vectors.builder, equal_weights)) as branches:
        for branch, counting in zip(branches, (True, False), strict=True):
            with branch:
                yield counting


def _generate_passing_lanes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vectors = vectors_for(context, builder)
    block, lookups, scaling, limits = args
    factors, n_words, equal_weights = cgutils.unpack_tuple(builder, scaling)
    limits = [
        vectors.spread(limit, vectors.sum_kind) for limit in cgutils.unpack_tuple(builder, limits)
    ]
    query_bytes = builder.mul(n_words, I64(WORD_BYTES))
    tables = [builder.add(lookups, builder.mul(query_bytes, I64(q))) for q in range(len(limits))]
    sums = [vectors.new_sums() for _ in limits]
    masks = [cgutils.alloca_once_value(builder, I64(0)) for _ in limits]
    rejected = builder.append_basic_block("rejected")

    def within(query: int) -> list[Any]:
        return [builder.icmp_unsigned("<=", builder.load(s), limits[query]) for s in sums[query]]

    for counting in _summing_modes(vectors, equal_weights):
        with cgutils.for_range(builder, n_words) as word:
            vectors.add_word(block, tables, factors, word.index, sums, counting)
            # Leaving early would cost a lone query more in memory stalls than it saves.
            if len(limits) > 1:
                flags = reduce(builder.or_, (f for q in range(len(limits)) for f in within(q)))
                alive = builder.bitcast(flags, ir.IntType(flags.type.count))
                next_word = builder.append_basic_block("next_word")
                builder.cbranch(cgutils.is_null(builder, alive), rejected, next_word)
                builder.position_at_end(next_word)
    for query, mask in enumerate(masks):
        builder.store(vectors.lane_mask(within(query)), mask)
    builder.branch(rejected)
    builder.position_at_end(rejected)
    return context.make_tuple(builder, signature.return_type, [builder.load(m) for m in masks])


def _generate_lane_sums(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vectors = vectors_for(context, builder)
    block, lookup, scaling, limit, out = args
    factors, n_words, equal_weights = cgutils.unpack_tuple(builder, scaling)
    sums = vectors.new_sums()
    for counting in _summing_modes(vectors, equal_weights):
        with cgutils.for_range(builder, n_words) as word:
            vectors.add_word(block, [lookup], factors, word.index, [sums], counting)
    totals = [builder.load(part) for part in sums]
    ordered = vectors.in_lane_order(totals)
    builder.store(ordered, vectors.pointer(out, 0, ordered.type), align=1)
    limits = vectors.spread(limit, vectors.sum_kind)
    mask = vectors.lane_mask([builder.icmp_unsigned("<=", total, limits) for total in totals])
    return builder.trunc(mask, I32)


def _generate_best_of_lanes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vectors = vectors_for(context, builder)
    blocks, n_blocks, lookup, scaling, out = args
    factors, n_words, equal_weights = cgutils.unpack_tuple(builder, scaling)
    kind = ir.VectorType(I32, vectors.sum_kind.count)
    best = [cgutils.alloca_once_value(builder, kind(-1)) for _ in vectors.parts]
    with cgutils.for_range(builder, n_blocks) as block:
        first_position = builder.mul(block.index, I64(LANES))
        address = builder.add(blocks, builder.mul(first_position, builder.mul(n_words, I64(8))))
        sums = vectors.new_sums()
        for counting in _summing_modes(vectors, equal_weights):
            with cgutils.for_range(builder, n_words) as word:
                vectors.add_word(address, [lookup], factors, word.index, [sums], counting)
        for lanes, total, least in zip(vectors.parts, sums, best, strict=True):
            positions = builder.or_(vectors.spread(first_position, kind), kind(list(lanes)))
            keys = builder.or_(
                builder.shl(builder.zext(builder.load(total), kind), kind(16)), positions
            )
            so_far = builder.load(least)
            builder.store(
                builder.select(builder.icmp_unsigned("<", keys, so_far), keys, so_far), least
            )
    for part, least in enumerate(best):
        place = vectors.pointer(out, 4 * kind.count * part, kind)
        builder.store(builder.load(least), place, align=1)
    return context.get_dummy_value()
