"""Runs Home Assistant's core and its MQTT integration: `home_assistant.py PORT DIRECTORY INPUTS`.

Requires an environment with Home Assistant. Continuously writes the entity states and the
blueprint's notifications to DIRECTORY/report.json, and calls the action in DIRECTORY/call.json.
INPUTS is a JSON list with the inputs of each automation to create from the blueprint.
"""

import asyncio
import json
import logging
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component

BLUEPRINT = Path(__file__).parents[2] / "config/homeassistant-blueprint.yaml"


async def main(port, directory, blueprint_inputs):
    (directory / "blueprints/automation").mkdir(parents=True, exist_ok=True)
    shutil.copy(BLUEPRINT, directory / "blueprints/automation/edged.yaml")
    (directory / "configuration.yaml").touch()
    hass = core.HomeAssistant(str(directory))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # No web server is needed, so none is started.
    hass.http = MagicMock()
    hass.config.components.update({"http", "file_upload"})

    notifications = []
    hass.services.async_register("notify", "phone", lambda call: notifications.append(call.data))
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="MQTT",
        data={"broker": "127.0.0.1", "port": port, "protocol": "5"},
        options={},
        version=2,
        minor_version=1,
        source="user",
        unique_id=None,
        discovery_keys={},
        subentries_data=None,
    )
    await hass.config_entries.async_add(entry)
    automations = [
        {"use_blueprint": {"path": "edged.yaml", "input": {"notifier": "notify.phone"} | inputs}}
        for inputs in blueprint_inputs
    ]
    await async_setup_component(hass, "automation", {"automation": automations})
    await hass.async_start()
    while True:
        if (call_path := directory / "call.json").exists():
            await hass.services.async_call(*json.loads(call_path.read_text()), blocking=True)
            call_path.unlink()
        states = {
            state.name: [state.state, state.attributes, state.entity_id]
            for state in hass.states.async_all()
        }
        (directory / "report.tmp").write_text(json.dumps([states, notifications], default=str))
        (directory / "report.tmp").replace(directory / "report.json")
        await asyncio.sleep(0.1)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(int(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])))
