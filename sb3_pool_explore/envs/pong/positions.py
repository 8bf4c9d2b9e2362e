"""Where Pong's ball and the agent's (right) paddle are, in pixels of the 210x160 screen.

Positions are arrays of shape (envs, 3): the ball's x and y, which are NaN while there is no ball, and the paddle's y.
"""

import numpy as np

PADDLE_X = 141.5
TOP, BOTTOM = 34, 194  # the court's first row, and the row after its last
PADDLE_HEIGHT = 16

_SCREEN = 84
_ROWS, _COLUMNS = slice(14, 77), slice(11, 76)  # the court in an 84x84 frame, right of the opponent's paddle
_BACKGROUND, _PADDLE, _BALL = 87, 147, 236  # grey levels
_Y = ((np.arange(_SCREEN) + 0.5) * 210 / _SCREEN - 0.5)[_ROWS].astype(np.float32)
_X = ((np.arange(_SCREEN) + 0.5) * 160 / _SCREEN - 0.5)[_COLUMNS].astype(np.float32)
_PADDLE_COLUMN = 74 - _COLUMNS.start  # the one column that lies wholly on the paddle
_BALL_COLUMNS = _PADDLE_COLUMN - 1


def from_ram(ram: np.ndarray) -> np.ndarray:
    """The positions in one console's memory."""
    ball_x, ball_y, paddle = float(ram[49]) - 48.5, float(ram[54]) - 12.5, float(ram[51]) - 6
    # The walls cut the paddle short, and what counts is the centre of the part that shows.
    paddle = (max(paddle - 7.5, TOP) + min(paddle + 7.5, BOTTOM - 1)) / 2
    return np.array([[ball_x, ball_y, paddle] if ram[54] else [np.nan, np.nan, paddle]])


def from_frames(frames: np.ndarray) -> np.ndarray:
    """The positions in a batch of 84x84 grey frames. Shrinking by area keeps centres of brightness in place.

    The ball is seen only between the paddles.
    """
    court = np.maximum(frames[:, _ROWS, _COLUMNS], _BACKGROUND).astype(np.float32) - _BACKGROUND
    paddle, field = court[:, :, _PADDLE_COLUMN], court[:, :, :_BALL_COLUMNS]
    by_column, by_row = np.ones(len(_Y), np.float32) @ field, field @ np.ones(_BALL_COLUMNS, np.float32)
    mass = by_row.sum(axis=1)
    mass[(mass < _BALL - _PADDLE) | (mass > 10 * _BALL)] = np.nan  # no ball, or the other palette of a game's start
    paddle_y = (paddle @ _Y + 1e-6 * _Y.mean()) / (paddle.sum(axis=1) + 1e-6)
    return np.stack([by_column @ _X[:_BALL_COLUMNS] / mass, by_row @ _Y / mass, paddle_y], axis=1)
