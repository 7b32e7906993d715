blueprint:
  name: Notify a phone of edged events
  description: Sends one notification for each matching event, unless it is stale.
  domain: automation
  input:
    topic:
      name: Events topic
      description: edged/<name>/<camera>/events. A + matches any device or any camera.
      default: edged/+/+/events
      selector:
        text:
    notifier:
      name: Notify action
      description: Such as notify.mobile_app_my_phone.
      selector:
        text:
    types:
      name: Events
      description: With a zone or line, "appeared" means that an object entered or crossed it.
      default: [appeared]
      selector:
        select:
          multiple: true
          options: [appeared, entered, loitering, crossed, stopped, moved, left, gone]
    labels:
      name: Labels
      description: Leave this empty for all.
      default: [person]
      selector:
        text:
          multiple: true
    place:
      name: Zone or line
      description: Leave this empty for all.
      default: ""
      selector:
        text:
    max_age:
      name: Maximum event age
      description: Events that waited longer, as through a Wi-Fi outage, are ignored.
      default: 120
      selector:
        number: {min: 1, max: 86400, unit_of_measurement: s, mode: box}
    cooldown:
      name: Cooldown
      description: The minimum time between two notifications.
      default: 0
      selector:
        number: {min: 0, max: 86400, unit_of_measurement: s, mode: box}
    conditions:
      name: Conditions
      description: Notify only while these are true, such as when nobody is at home.
      default: []
      selector:
        condition:
    web_url:
      name: Web UI address
      description: >-
        As the phone reaches it, such as http://porch.lan:8080. With it, each notification has its
        event's own snapshot, and opens its clip.
      default: ""
      selector:
        text: {type: url}
    web_token:
      name: Web UI token
      description: The value of web.token. Notifications contain only a hash that opens one file.
      default: ""
      selector:
        text: {type: password}
    snapshot:
      name: Snapshot entity
      description: Used without a web UI address. It shows the camera's latest snapshot.
      default: ""
      selector:
        entity:
          filter: {domain: image}

mode: parallel
max: 50

variables:
  types: !input types
  selected_labels: !input labels
  place: !input place
  max_age: !input max_age
  cooldown: !input cooldown
  web_url: !input web_url
  web_token: !input web_token
  snapshot: !input snapshot

triggers:
  - trigger: mqtt
    topic: !input topic
    qos: 1

conditions:
  - condition: template
    value_template: >-
      {% set event = trigger.payload_json %}
      {{ (event.type in types
          or (place != '' and 'appeared' in types and event.type in ['entered', 'crossed']))
         and (not selected_labels
              or event.object.label | lower in selected_labels | map('lower') | list)
         and (place == '' or place | string in [event.get('zone'), event.get('line')])
         and as_timestamp(now()) - as_timestamp(event.time) <= max_age }}
  - condition: template
    value_template: >-
      {{ as_timestamp(now()) - as_timestamp(state_attr(this.entity_id, 'last_triggered'), 0)
         >= cooldown }}
  - condition: and
    conditions: !input conditions

actions:
  - variables:
      urls: >-
        {% set result = namespace(urls={}) %}
        {% for key in ['snapshot', 'clip'] if web_url and key in trigger.payload_json %}
          {% set name = trigger.payload_json[key] %}
          {% set query = '?key=' ~ (name ~ ':' ~ web_token) | sha256 if web_token else '' %}
          {% set url = web_url.rstrip('/') ~ '/' ~ key ~ 's/' ~ name | urlencode ~ query %}
          {% set result.urls = dict(result.urls, **{key: url}) %}
        {% endfor %}
        {{ result.urls }}
  - action: !input notifier
    data:
      title: "Camera {{ trigger.payload_json.camera }}"
      message: >-
        {% set event = trigger.payload_json %}
        {{ [event.object.label | capitalize, event.type, event.get('zone'), event.get('line'),
            event.get('direction')] | select | join(' ') }}
      data:
        # An event that is delivered twice replaces its own notification.
        tag: "{{ trigger.payload_json.event_id }}"
        image: "{{ urls.get('snapshot') or ('/api/image_proxy/' ~ snapshot if snapshot else '') }}"
        # What a tap opens, on iOS and on Android.
        url: "{{ urls.get('clip', '') }}"
        clickAction: "{{ urls.get('clip', '') }}"
