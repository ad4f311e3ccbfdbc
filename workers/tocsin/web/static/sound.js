// Plays a tone when an unacknowledged critical alert appears or changes, if the user has turned the sound on.

const STORAGE_KEY = "tocsin-sound";
const PULSES = [[0, 523], [0.25, 659], [0.5, 784], [1, 784], [1.25, 1047]].map(([startS, frequency]) => ({ startS, frequency }));
const PULSE_DURATION_S = 0.2;
const VOLUME = 0.4;

const button = document.getElementById("sound-toggle");
const getCriticalVersions = () => [...document.querySelectorAll("[data-unacknowledged]")].flatMap((row) => row.dataset.unacknowledged.match(/\S+/g) ?? []);
let seenVersions = new Set(getCriticalVersions());
let audio = null;

// A browser suspends audio until the user has interacted with the page, as after a restart.
const isBlocked = () => audio?.state === "suspended";

function updateButton() {
  button.textContent = isBlocked() ? "⚠ Sound is blocked: press here" : audio ? "Sound on" : "Sound off";
  button.classList.toggle("blocked", isBlocked());
}

function setEnabled(isEnabled) {
  localStorage.setItem(STORAGE_KEY, isEnabled ? "on" : "off");
  audio?.close();
  audio = isEnabled ? Object.assign(new AudioContext(), { onstatechange: updateButton }) : null;
  updateButton();
}

function playTone() {
  for (const { startS, frequency } of PULSES) {
    const [oscillator, amplifier] = [new OscillatorNode(audio, { frequency, type: "triangle" }), new GainNode(audio, { gain: 0 })];
    const start = audio.currentTime + startS;
    amplifier.gain.setValueAtTime(0, start).linearRampToValueAtTime(VOLUME, start + 0.02).linearRampToValueAtTime(0, start + PULSE_DURATION_S);
    oscillator.connect(amplifier).connect(audio.destination);
    oscillator.start(start);
    oscillator.stop(start + PULSE_DURATION_S);
  }
}

button.addEventListener("click", () => {
  if (!isBlocked()) setEnabled(!audio);
  if (audio) playTone();
});
document.addEventListener("click", () => audio?.resume());
document.addEventListener("tocsin:refresh", () => {
  const versions = new Set(getCriticalVersions());
  if (audio?.state === "running" && [...versions].some((version) => !seenVersions.has(version))) playTone();
  seenVersions = versions;
});
setEnabled(localStorage.getItem(STORAGE_KEY) === "on");
