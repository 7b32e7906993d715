# The config with which version 0.1.0 wrote outbox.sqlite3 and tuning.json. It received the
# commands that tuning.json lists, lost its broker, and was killed with objects in view.
detect:
  min_score: 0.45
cameras:
  front:
    source: demo:street
    zones:
      everywhere: {points: [[0, 0], [1, 0], [1, 1], [0, 1]]}
    lines:
      gate: {points: [[0.5, 0], [0.5, 1]], directions: [in, out]}
      old: {points: [[0.2, 0], [0.2, 1]]}
  back:
    source: demo:street
    fps: 2
mqtt:
  homeassistant: true
  tuning: true
