// Moves relative times on, by the server's clock and in the words of its `ago` filter.
const advanceAges = ({ now, polled }) => {
  const sayDuration = (seconds) => {
    const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
    const days = Math.floor(hours / 24);
    if (days >= 2) return hours % 24 && days < 10 ? `${days} days ${hours % 24} h` : `${days} days`;
    if (hours) return minutes && hours < 10 ? `${hours} h ${minutes} min` : `${hours} h`;
    return minutes ? `${minutes} min` : `${seconds} s`;
  };

  for (const [cluster, second] of Object.entries(polled)) {
    for (const time of document.querySelectorAll(`[data-polled="${cluster}"] time`)) {
      time.dateTime = time.title = new Date(second * 1000).toISOString();
    }
  }
  for (const time of document.querySelectorAll("main time[title]:not([data-exact], #live *), #age time")) {
    const age = now - Date.parse(time.dateTime) / 1000;
    const words = Math.abs(age) < 2 ? "just now" : age > 0 ? `${sayDuration(age)} ago` : `in ${sayDuration(-age)}`;
    if (time.textContent !== words) time.textContent = words;
  }
};
