"""Who hears of an incident, and when: routes, escalation policies, silences and inhibition."""
