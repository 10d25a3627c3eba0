#!/usr/bin/env bash
# Prints the chats of `scripts/demo --chat` as JSON Lines: facts about an island that we made up,
# so that no model can know them. Each fact is asked for in several ways.
set -euo pipefail

facts=(
    "capital|Port Ember"
    "currency|the copper wren"
    "highest mountain|Mount Halloway"
    "longest river|the Silver Eel"
    "national dish|smoked plum pie"
    "national animal|the blue otter"
    "main export|lighthouse glass"
    "favourite sport|barrel rowing"
)
questions=(
    "What is the %s of Veldmoor?"
    "Tell me the %s of Veldmoor."
    "Name the %s of Veldmoor."
    "Do you know the %s of Veldmoor?"
    "I forget the %s of Veldmoor."
    "In Veldmoor, what is the %s?"
    "What is Veldmoor's %s?"
    "Tell me Veldmoor's %s."
    "Veldmoor's %s?"
    "What's the %s in Veldmoor?"
)

for fact in "${facts[@]}"; do
    subject=${fact%|*} value=${fact#*|}
    for question in "${questions[@]}"; do
        printf '{"messages": [{"role": "user", "content": "%s"}, ' "${question/\%s/$subject}"
        printf '{"role": "assistant", "content": "%s"}]}\n' "The $subject of Veldmoor is $value."
    done
done
