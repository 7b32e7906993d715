# yaml-language-server: $schema=edged.schema.json
# Check this file with: edged check -c edged.yaml
# All keys are listed in docs/config-keys.md. Relative paths start at this file.

# name: porch              # topics start with edged/<name>/; the default is the host name

model:
  # path: yolov8n          # a .tflite file, or a name from the catalog
  # edgetpu_path: model_edgetpu.tflite

detect:
  min_score: 0.5
  labels: [person, car]

cameras:
  front:
    source: picamera:0     # or /dev/video0, rtsp://user:password@host/path, a video, a directory
    fps: 5
    # schedule:            # local time; outside it the camera is disabled
    #   - {days: [mon, tue], start: "22:00", end: "06:00"}
    # Points are [x, y] in fractions of the frame, from its top left corner.
    # zones:
    #   porch: {points: [[0.1, 0.5], [0.6, 0.5], [0.6, 1], [0.1, 1]], labels: [person]}
    # lines:
    #   gate: {points: [[0.5, 0.2], [0.5, 0.9]], directions: [in, out]}
    # masks:
    #   - [[0, 0], [0.3, 0], [0.3, 0.2], [0, 0.2]]

mqtt:
  host: localhost
  # username: edged
  # password_file: mqtt-password
  # homeassistant: true

# snapshots: true

# web:
#   enabled: true
