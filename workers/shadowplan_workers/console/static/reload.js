// Reloads the page of an open run, but never over what is being typed or selected.
function isInUse() {
  const inputs = [...document.querySelectorAll("input[type=search]")];
  const isTyping = (input) => input === document.activeElement || input.value !== input.defaultValue;
  return inputs.some(isTyping) || !getSelection().isCollapsed;
}

setInterval(() => isInUse() || location.reload(), 5000);
