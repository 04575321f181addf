"""Agent Skills: instructions that are read when they are needed, with their files and scripts."""

from omni_nb.assets.skills.loading import load_skills
from omni_nb.assets.skills.skill import Skill

__all__ = ["Skill", "load_skills"]
