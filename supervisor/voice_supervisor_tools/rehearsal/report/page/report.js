// Ties each call's player to its timeline: the playhead follows the audio, and a click seeks.
const players = [...document.querySelectorAll("audio")];

for (const audio of players) {
  const lanes = audio.closest(".call").querySelector(".lanes");
  const playhead = lanes.querySelector(".playhead");
  const seconds = Number(lanes.dataset.seconds);

  const draw = () => {
    playhead.style.left = `${(100 * audio.currentTime) / seconds}%`;
    playhead.classList.toggle("shown", audio.currentTime > 0);
  };
  const follow = () => {
    draw();
    if (!audio.paused) requestAnimationFrame(follow);
  };

  audio.addEventListener("timeupdate", draw);
  audio.addEventListener("play", () => {
    for (const other of players) if (other !== audio) other.pause();
    follow();
  });
  lanes.addEventListener("click", (event) => {
    const box = lanes.getBoundingClientRect();
    audio.currentTime = (seconds * (event.clientX - box.left)) / box.width;
    draw();
    audio.play().catch(() => {}); // a pause may come before it starts
  });
}
