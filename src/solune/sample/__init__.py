"""Two consecutive frames of Big Buck Bunny, reduced to 360×640 and saved as JPEG."""

from pathlib import Path

FRAMES = (Path(__file__).with_name("bunny_1.jpg"), Path(__file__).with_name("bunny_2.jpg"))
CREDIT = "Big Buck Bunny, (c) 2008 Blender Foundation, www.bigbuckbunny.org, CC BY 3.0"
