(() => {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const luminance = (colour) => {
    const linear = channels(colour).map((it) => (it <= 10 ? it / 3294 : (it / 269 + 0.0521) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  };
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? ground(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((it) => it.nodeValue?.trim());
  const contrasts = [...document.body.querySelectorAll("*")].filter(hasText).map((element) => {
    const pair = [getComputedStyle(element).color, ground(element)].map((it) => luminance(it) + 0.05);
    return Math.max(...pair) / Math.min(...pair);
  });
  return {
    status: performance.getEntriesByType("navigation")[0].responseStatus,
    foreign: performance.getEntriesByType("resource").filter((it) => !it.name.startsWith(origin)).length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    isDark: luminance(ground(document.body)) < 0.1,
    contrast: Math.min(...contrasts),
  };
})();
