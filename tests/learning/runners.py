from bsse.execution.runner import LocalRunner


class Remembering(LocalRunner):
    """Keeps what is saved, and is interrupted once it has saved `saves_left` times."""

    def __init__(self, saves_left=-1):
        self.saved, self.saves_left = {}, saves_left
        self.load = self.saved.get

    def save(self, name, state):
        self.saved[name] = state
        self.saves_left -= 1
        if not self.saves_left:
            raise KeyboardInterrupt
