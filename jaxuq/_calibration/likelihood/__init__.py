"""The likelihood, with each unit's own values integrated out or carried along."""
