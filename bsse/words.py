"""Numbers and users' text, as the report and the terminal show them."""


def inert(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal only shows them."""
    return "".join(c if c.isprintable() or c == "\u200d" else ascii(c)[1:-1] for c in text)


def percent(share: float) -> str:
    """Enough digits that a small share is not 0%, nor a large one 100%."""
    if 0 < share < 0.01:
        return f"{float(f'{share:.2g}') * 100:.6f}".rstrip("0").rstrip(".") + "%"
    return f"{min(share, 0.9999):.2%}" if 0.999 < share < 1 else f"{share:.1%}"


def counted(n: int, thing: str) -> str:
    return f"1 {thing}" if n == 1 else f"{n:,} {thing}s"
