// On a phone, a tap shows a figure at its full size, around the place that was tapped.
document.addEventListener("click", (event) => {
  const image = event.target.closest("article figure img");
  if (!image || !matchMedia("(max-width: 540px)").matches) return;
  event.preventDefault(); // The figure is a link to its own file.
  const place = event.offsetX / image.width;
  image.closest("figure").classList.toggle("enlarged");
  const box = image.closest(".image-reference, [aria-live]");
  box.scrollLeft = place * image.width - box.clientWidth / 2;
});
